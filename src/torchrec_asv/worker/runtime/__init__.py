"""What every worker needs: its channel, its forks, and loading the code under test."""

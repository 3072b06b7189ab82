"""What commits run on: immutable virtualenvs in the user's cache."""

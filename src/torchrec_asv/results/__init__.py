"""The folder `results`: writing it safely, reading every format, and loading it as a history."""

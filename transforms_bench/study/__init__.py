"""What to run, as plain data."""

"""Pure functions from raw times to a summary."""

"""From a dataset to a sample file."""

"""From a dataset to a sample file. Never imports torch."""

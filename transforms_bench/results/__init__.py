"""The result file. Never imports torch."""

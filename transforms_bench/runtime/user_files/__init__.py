"""A user's .py files: loading them, what they import, and their own line in an error. It does not import torch."""

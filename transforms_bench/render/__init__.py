"""From a summary to text, one file a format."""

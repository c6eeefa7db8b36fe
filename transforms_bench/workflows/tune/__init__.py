"""`tune`: trying rewrites of a pipeline, and keeping those that are faster and give the same output."""

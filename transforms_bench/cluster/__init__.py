"""Shards as batch jobs."""

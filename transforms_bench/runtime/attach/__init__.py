"""The hook in a user's own process: it sees the DataLoaders, chooses one, and stops the script there."""

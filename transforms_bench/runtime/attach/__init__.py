"""The hook in a user's own process: it sees the DataLoaders, and either stops the script at one or watches them."""

"""Real DataLoaders, timed over epochs: the user's own, or one that is built around a variant that has none."""

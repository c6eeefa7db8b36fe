"""The hook of `watch`: it times the loops over a script's DataLoaders, and lets training go on."""

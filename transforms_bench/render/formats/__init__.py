"""One exporter for each Format, in a module of its name."""

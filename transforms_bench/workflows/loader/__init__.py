"""`loader`: a run, and each variant in a real DataLoader, with decoding and collation."""

"""The engine's side of --script and --command: starting the user's command, calling into it, and ending it."""

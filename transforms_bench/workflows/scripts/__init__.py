"""The engine's side of --script, --command and `watch`: starting the user's command, calling into it, and ending it."""

"""The hook in a user's own process.

Python imports `startup/sitecustomize.py` as it starts. `interception.py` then tells of each DataLoader and each sign of
training. For --script and --command, `script.py` picks the training loader, and `stop.py` turns the process into a
worker there. `watch` builds on the same interception.
"""

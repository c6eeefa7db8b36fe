"""`watch`: how long a real training waits for data, and why.

`workflow.py` runs the command with the hook of `runtime/watch/`, and `gathering.py` makes a result of what its
processes have seen. `summarise.py` works out the figures, `findings.py` the causes, and `answer.py` and `report.py` the
words.
"""

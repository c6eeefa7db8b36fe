"""Finding the steps in a user's objects, timing them, and looking at what they return.

`tree.py` finds and wraps the steps, `spans.py` times the wrapped calls, and `timer.py` is the clock around a list of
steps. `outputs.py` and `calls.py` record what the audit and `watch` judge.
"""

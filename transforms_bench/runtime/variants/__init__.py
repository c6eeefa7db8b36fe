"""From a task, a study or a user's code to variants that are ready to run.

`build.py` makes each `Variant`, which is a list of steps or a Dataset. `makers.py` then makes its samples on the clock.
"""

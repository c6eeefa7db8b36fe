"""The part of `watch` inside the training's processes.

`hook.py` starts a `Watcher`, which is told of each call of a DataLoader and each sign of training. `training.py` adds
up the wait from those, and from the stacks that `sampler.py` takes. `loaders.py`, `batches.py` and `workers.py` gather
the causes. `files.py` guards the user's files, and `folder.py` is the way back to the engine.
"""

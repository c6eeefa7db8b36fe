"""`tune`: every fix that can be measured on a user's loader, the best first.

`search` runs in a worker of that loader. It finds the faster functions and orders that apply, and `check` holds each
set of them to the original's samples. `writing` makes each set a module. `fixes` then times the whole loader with each
module or setting, in turns with the original. `workflow` joins these, and writes the files.
"""

"""`tune`: every fix that can be measured on a user's loader, the best first.

`subject.py` gives each variant a DataLoader. In a worker of that, `search.py` tries the faster functions and orders, by
`trials.py`, and `check.py` holds each set of them to the original's samples. `rewrites.py` makes each set a module,
from the code in `runtime/tune/`. `fixes.py` then times the whole loader with each module or setting. `workflow.py`
joins these. For a script, all of that runs in the script's own process, which therefore needs this package with its
dependencies.
"""

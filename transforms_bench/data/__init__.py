"""From a dataset to a sample file.

`origin.py` decides where samples come from. `annotations.py`, `images.py` or `synthetic.py` draws them, and
`sample_file.py` packs them into one file, which `cache.py` keeps. A run reads only that file, so the dataset's disk and
dialect never reach the clock.
"""

"""`kernels`: each v2 transform alone, on each kind of input.

It is an ordinary run of several hundred variants, which `runtime/variants/kernels.py` makes. It brings its own way to
judge so many, in `screening.py`, and its own table, in `report.py`.
"""

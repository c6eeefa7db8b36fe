"""The stored result, and the summary that is made of it.

`schema.py` is today's version. Only `migrations.py` knows the older ones.
"""

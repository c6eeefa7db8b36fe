"""What to run, as plain data.

Flags, the keys of a study file and the API's keywords all become one `Study`. `schema.py` declares each option once,
`commands.py` says which command takes it, and `study.py` checks the values.
"""

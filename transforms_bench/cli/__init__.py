"""The command line: parse, call a command, print.

`main.py` imports a command's code only after its arguments are parsed, so that --help starts at once.
"""

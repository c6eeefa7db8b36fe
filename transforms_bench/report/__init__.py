"""How any report is written: its blocks, its charts, and the formats that print them.

A command makes one `Report`, which is an answer and a list of blocks. It never writes a format itself.
"""

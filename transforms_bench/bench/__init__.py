"""The paired measurement of variants: the loop, its statistics, the audit of outputs, and a run's report.

`run.py` joins the parts. `jobs.py` opens the samples and the runners, `loop.py` measures by `schedule.py`, and
`audit.py` compares outputs. `summarise.py` then makes the figures, and `report.py` the report. Every command builds on
these, and nothing here knows a command.
"""

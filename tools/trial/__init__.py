"""`sayso trial`: what an agent fixes of a repository's own past bugs.

`history` reads git, `mining` finds the bugs, `copies` lays one out, `runs` gives it to an agent,
and `report` shows the results.
"""

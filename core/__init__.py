"""Every decision that sayso makes, as pure functions: no I/O, no clock, no async.

A live session and a replay call the same code. Read `state`, `routing`, `walk` and `consent`.
"""

"""sayso's decisions on routing, consent and the check, as pure functions: no I/O, clock or async.

A live session and a replay call the same code. Start with `state`, `routing` and `consent`.
"""

"""The protocols in which a model is asked. No I/O.

Chat completions is the common form. Each other protocol translates its messages into a request's
body, and the events of an answer back into its chunks, so all else is written once.
"""

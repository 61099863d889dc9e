"""Carrying out a turn: the attempt loop, tool calls, the check and the copy."""

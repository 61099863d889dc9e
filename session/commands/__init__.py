"""Carrying out the commands that surfaces send."""

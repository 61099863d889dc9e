"""Judging by the check: its output, an attempt's edits to tests, and whether a pass is a fix."""

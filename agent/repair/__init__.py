"""Fixing a failing check: the evidence that a model is shown, its edits, and fresh tries."""

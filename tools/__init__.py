"""Replay, the doctor, the demo, and the references that are made from types."""

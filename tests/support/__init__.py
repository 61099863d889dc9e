"""Fakes that stand at the wire, and other helpers that tests share."""

"""The version of sayso, which each session logs."""

__version__ = "0.1.0"

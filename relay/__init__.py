"""The one way off the machine for a confined program.

The relay only carries bytes. Before any go, it asks its `Keeper`, which decides and keeps the log.
"""

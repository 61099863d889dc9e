"""The one way off the machine for a confined program.

The relay only carries bytes. Before any go, it asks a `RelayPolicy`, which decides and logs.
"""

"""Audit and debugging, offline. Nothing here runs an engine or changes a log."""

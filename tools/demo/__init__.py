"""A tour that needs no model, account or network."""

from .tour import run_demo

__all__ = ["run_demo"]

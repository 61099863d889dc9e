"""Confining a program: `layout` says what it may see, and one module for each system does it."""

from .discovery import Diagnosis, Sandbox, diagnose, find_sandbox

__all__ = ["Diagnosis", "Sandbox", "diagnose", "find_sandbox"]

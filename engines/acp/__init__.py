"""The engine that drives any agent through the Agent Client Protocol."""

from .engine import AcpEngine as AcpEngine

"""The engine that drives any agent through the Agent Client Protocol."""

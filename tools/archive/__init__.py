"""Copying this machine's logs to a team's archive, and checking them against it."""

"""Copying this machine's logs to a team's archive: on a command, or as a session goes."""

"""The running session: decide, commit, publish, act."""

"""Which engine runs: the first route, the walk along a chain, and how attempts end."""

"""sayso's own loop: what a model is told, how its replies are read, and what they make happen."""

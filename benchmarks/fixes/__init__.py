"""How much a real local model gets done through sayso. `make bench ONLY=fixes` runs it."""

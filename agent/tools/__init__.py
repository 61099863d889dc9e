"""The model's tools: their definitions, and carrying out a call."""

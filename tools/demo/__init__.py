"""A tour that needs no model, account or network."""

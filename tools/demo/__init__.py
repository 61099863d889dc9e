"""`sayso demo`: a tour that needs no model, account or network."""

"""`sayso doctor`: what is set up, what would be asked, and how to fix the rest. Sends nothing."""

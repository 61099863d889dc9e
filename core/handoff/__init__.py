"""What an engine or an adviser is given, and what a person takes out of it."""

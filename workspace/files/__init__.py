"""The file tools: reading, searching and changing files on a model's behalf."""

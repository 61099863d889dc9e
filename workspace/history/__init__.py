"""What became of the person's files: saving them before a write, and putting them back."""

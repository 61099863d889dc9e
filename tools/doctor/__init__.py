"""What is set up, what would be asked, and how to fix the rest. Nothing leaves the machine."""

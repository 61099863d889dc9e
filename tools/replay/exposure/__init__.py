"""Which of a workspace's lines have left, found by matching its files with the logged bodies."""

"""What people are told: the words for routes, questions and events, and the story of a turn."""

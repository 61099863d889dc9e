"""A state machine that lives whole sessions at random, and is judged at the receiving end."""

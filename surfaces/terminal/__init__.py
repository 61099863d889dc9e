"""The plain terminal, which shows one turn and asks its questions."""

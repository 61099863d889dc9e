"""The plain terminal, for one turn: the reply on stdout, and all else on stderr."""

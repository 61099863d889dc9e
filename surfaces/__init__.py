"""Where people meet a session. A surface shows updates and sends commands, and decides nothing."""

"""The private socket through which other processes join a live session."""

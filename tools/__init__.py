"""The demo and the replay tool."""

from support.loop import engine, explore, host, play

__all__ = ["engine", "explore", "host", "play"]

"""Questions as cards in a Telegram chat."""

from .surface import TelegramSurface

__all__ = ["TelegramSurface"]

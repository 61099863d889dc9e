"""Questions as cards in a Telegram chat."""

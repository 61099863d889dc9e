"""What may happen unasked: egress, tool calls and network access, and what ends a grant."""

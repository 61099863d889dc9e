"""Reading a model's reply as it streams: its reasoning, its prose and its tool calls. No I/O."""

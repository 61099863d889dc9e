"""The way off the machine: the gate, the handoff that it asks about, and relayed traffic."""

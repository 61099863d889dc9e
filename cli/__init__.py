"""The commands, which only wire things up, and import what they need when they run."""

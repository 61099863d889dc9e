"""The full-screen terminal surface."""

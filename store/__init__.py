"""The log: one SQLite file for each session, with one writer and any number of readers."""

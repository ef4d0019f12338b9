"""Data sets: reading, checking and splitting them. `open.open_set` is the entry point."""

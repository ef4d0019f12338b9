"""Expands `trial`, `variants`, `ablate` and `search` into cells."""

"""Drawn faces, for studies and tests that need no download."""

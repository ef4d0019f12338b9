"""Reads a study file's YAML, and checks its keys."""

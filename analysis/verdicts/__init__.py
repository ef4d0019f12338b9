"""Compares methods over seeds and identities, and words the conclusion."""

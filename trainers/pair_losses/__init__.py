"""Losses over the pairs of samples within a batch."""

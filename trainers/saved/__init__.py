"""Trained backbones as files: reading, identifying and converting them."""

"""Decides what runs next, from the study and the stored records alone."""

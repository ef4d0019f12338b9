"""Writes the views of the records: the status, the results table and the report."""

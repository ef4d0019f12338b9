"""A study's report: its page, figures and tables."""

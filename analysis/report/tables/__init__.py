"""The report's tables, as HTML, Markdown, CSV and LaTeX."""

"""Draws a Pareto front, with Matplotlib for files and Plotly for the page."""

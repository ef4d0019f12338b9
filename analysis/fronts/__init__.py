"""Pareto fronts over the configurations in a results table."""

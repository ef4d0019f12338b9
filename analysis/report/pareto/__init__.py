"""The figure of a Pareto front."""

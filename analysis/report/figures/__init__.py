"""The report's figures, apart from the Pareto front."""

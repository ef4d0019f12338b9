"""From scores to metrics and fronts, with NumPy and pandas."""

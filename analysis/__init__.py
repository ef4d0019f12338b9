"""From embeddings to verdicts and the report, with NumPy and pandas and without torch.

It is the lowest package, so `errors` and `io` also serve as every other package's base library.
"""

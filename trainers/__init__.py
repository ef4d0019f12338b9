"""Trains and embeds with PyTorch. Knows nothing of Ray, Optuna or MLflow."""

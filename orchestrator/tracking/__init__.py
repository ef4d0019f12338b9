"""Keeps MLflow in step with the records. Only the driver writes to it."""

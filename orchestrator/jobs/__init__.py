"""What a worker does: train one recipe up to an epoch, and score it."""

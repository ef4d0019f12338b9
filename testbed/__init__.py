"""What tests and benchmarks share: local servers, generated data and simulated scores."""

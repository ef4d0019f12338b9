"""Which pairs of a data set are scored."""

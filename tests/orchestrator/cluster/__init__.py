"""A package, so that the cluster that these tests share ends with the last of them."""

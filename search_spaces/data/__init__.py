"""Opens and checks the data sets and reference models that a study file names."""

"""From a YAML file to a checked study, its cells and their recipes."""

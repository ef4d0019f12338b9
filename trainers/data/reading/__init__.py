"""What all formats share: options, checks, label tables, grouping and the index cache."""

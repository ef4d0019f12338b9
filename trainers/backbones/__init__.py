"""Networks that map a face to an embedding."""

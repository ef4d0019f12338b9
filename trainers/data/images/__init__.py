"""Single images: where their bytes lie, and decoding and aligning them."""

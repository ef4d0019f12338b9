"""Records learning curves once, and replays search strategies on them."""

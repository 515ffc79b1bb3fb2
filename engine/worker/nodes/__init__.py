"""Running each type of node."""

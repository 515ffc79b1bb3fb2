"""Start runs, give them commands, and search them."""

"""What a worker does with a run: lease it, walk its nodes and send its effects."""

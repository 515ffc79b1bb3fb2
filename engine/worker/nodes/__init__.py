"""Run each type of node."""

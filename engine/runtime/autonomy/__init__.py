"""Nodes that are tried as a whole: models, agents and tasks, and the judges of their output."""

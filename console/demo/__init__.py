"""Example workflows and the practice provider."""

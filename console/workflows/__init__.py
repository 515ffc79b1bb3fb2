"""Saved workflows, and the pages for writing and starting them."""

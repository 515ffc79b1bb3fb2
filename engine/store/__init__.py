"""Rows in bulk, frozen lists, keys and the registry. Nothing here decides anything."""

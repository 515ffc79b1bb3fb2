"""HTTP actions that an admin describes, with no Python."""

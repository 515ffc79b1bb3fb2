"""The dispatcher: the only caller of actions."""

"""Starting runs and giving them commands."""

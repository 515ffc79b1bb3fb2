"""Starting saved workflows by the clock."""

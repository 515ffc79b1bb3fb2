"""The only code that writes run state."""

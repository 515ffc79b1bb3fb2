"""The only code that changes a state, a meter or a budget."""

"""What a workflow means and how it runs. The console calls it through `engine.api`."""

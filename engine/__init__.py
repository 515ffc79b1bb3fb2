"""The engine, which plans and runs workflows. The console calls it through `engine.api`."""

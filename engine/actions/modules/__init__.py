"""RailCall modules: a manifest of commands, and a handler that runs in a subprocess."""

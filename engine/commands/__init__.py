"""The commands that people give the engine. Each records the request and leaves long work to a worker."""

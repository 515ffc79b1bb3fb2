"""What people ask of the engine. Each command records the request and leaves long work to a worker."""

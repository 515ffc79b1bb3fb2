"""The long-running processes: the web server, the worker and their shutdown."""

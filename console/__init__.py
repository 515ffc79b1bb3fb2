"""The web console: pages, mail, the REST API and the command line."""

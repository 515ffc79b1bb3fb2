"""People and protocols: pages, mail, the REST API and the command line."""

"""Settings, addresses, Celery and start-up."""

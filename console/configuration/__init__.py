"""Configuration as code: `planpin apply` and `planpin export`."""

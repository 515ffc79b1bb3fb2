"""Watching over an installation: health, status, metrics, the doctor and backups."""

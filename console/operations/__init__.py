"""Operations: health, status, metrics, the doctor and backups."""

"""Money, sizes, JSON, errors and limits: the values that every other package uses."""

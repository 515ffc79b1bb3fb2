"""From a plan or a list to a pin or a hold: what commands and workers both need."""

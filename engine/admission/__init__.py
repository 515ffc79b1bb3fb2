"""Turn a plan or a list into a pin or a hold. Commands and workers share this."""

"""What the outside world can be asked to do: the protocol, the catalog and the providers."""

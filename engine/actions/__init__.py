"""Actions, which call outside systems: their protocol, their catalog and the providers."""

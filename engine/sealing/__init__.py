"""Canonical JSON, keys, pins, the event chain and the offline verifier."""

"""Statements: providers' own records, compared with the ledger."""

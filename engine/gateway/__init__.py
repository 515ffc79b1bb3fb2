"""Calls of programs: recognise, gate, reserve, send and settle each, over the same ledger as any other effect."""

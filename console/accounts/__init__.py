"""Accounts: users, sign-in, roles and API tokens."""

"""Send what is in the outbox: mail, chat messages and webhooks."""

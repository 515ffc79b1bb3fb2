"""The gateway's HTTP edge."""

"""Deciding requests inside Slack."""

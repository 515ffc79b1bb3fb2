"""Decide requests inside Slack."""

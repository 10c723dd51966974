"""Entries moved to other coordinates."""

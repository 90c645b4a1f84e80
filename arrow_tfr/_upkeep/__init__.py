"""Checking and mending data that is already stored."""

"""Frozen definitions shared by every other package."""

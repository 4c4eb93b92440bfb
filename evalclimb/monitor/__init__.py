"""Comparing runs and nights."""

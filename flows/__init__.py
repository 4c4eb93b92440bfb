"""Prefect flows: each reads like an outline of the method."""

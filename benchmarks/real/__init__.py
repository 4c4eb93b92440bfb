"""Climbs and checks on a real local model."""

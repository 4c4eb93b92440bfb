"""Schedules, serving, work pools and alerts."""

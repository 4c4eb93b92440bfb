"""Finds personal data and secrets, and replaces them with placeholders."""

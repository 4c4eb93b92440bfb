"""Hosted and local models behind one protocol."""

"""Graders, which only grade. `validation` proves them."""

"""Example evals."""

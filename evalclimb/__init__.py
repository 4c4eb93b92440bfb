"""Build an eval you can trust, then improve an LLM app against it."""

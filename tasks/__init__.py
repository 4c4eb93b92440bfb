"""Thin, retryable Prefect steps. They pass store references, not tables."""

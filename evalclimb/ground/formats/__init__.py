"""Readers for transcripts, tickets, suites and tables."""

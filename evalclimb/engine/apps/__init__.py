"""The kinds of app under test, and their isolation."""

"""The stored cases, and what reviewers have said about them."""

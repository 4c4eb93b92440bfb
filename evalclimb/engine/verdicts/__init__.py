"""The one comparison of two variants, and the one verdict on it."""

"""Where patches come from, and the checks on them."""

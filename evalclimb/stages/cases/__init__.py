"""From sources to a clean, split, versioned case set."""

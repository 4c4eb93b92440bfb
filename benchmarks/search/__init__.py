"""The search and the sealed result, measured in a simulated world with known truth."""

"""The page on which people label cases, outputs and pairs of answers."""

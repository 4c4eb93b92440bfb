"""Words and pages for results. Nothing here computes a figure."""

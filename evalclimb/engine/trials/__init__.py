"""Running trials: outcomes, retries, pacing and scores."""

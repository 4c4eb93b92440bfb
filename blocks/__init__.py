"""What a team sets up in the Prefect UI."""

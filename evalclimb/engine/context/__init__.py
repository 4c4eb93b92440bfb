"""What a run is given to work with: its budget, its credentials and a snapshot of the app."""

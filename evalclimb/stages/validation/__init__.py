"""What proves a grader: probes, labels, drift and drafting."""

"""What every package shares: errors, cases, conversations and variants."""

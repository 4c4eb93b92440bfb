"""Proves a climb's gain on fresh traffic, with people's labels on the few inputs that tell."""

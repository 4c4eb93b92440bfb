"""The eval file, one module per section."""

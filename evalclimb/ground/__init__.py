"""What every tier stands on: basic types, the eval file, the store, formats and statistics."""

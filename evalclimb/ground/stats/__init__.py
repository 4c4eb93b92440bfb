"""Pure statistics. The case is the unit, and intervals are 95%."""

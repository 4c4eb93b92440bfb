"""Each step of the method as a plain function. The only caller of flows."""

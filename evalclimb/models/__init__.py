"""Claude and local models behind one protocol."""

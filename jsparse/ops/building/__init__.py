"""Arrays from coordinates, buffers or members."""

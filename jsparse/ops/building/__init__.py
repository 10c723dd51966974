"""Arrays from coordinates, buffers, dense arrays, members or chance."""

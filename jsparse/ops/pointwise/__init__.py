"""Element by element: on one pattern, or by co-iteration of two."""

"""The same array in another form, and what it holds."""

"""Views, NumPy's indexing, and updates."""

"""Patterns chosen by values, by place or by chance."""

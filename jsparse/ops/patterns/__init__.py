"""Patterns chosen by values or by place."""

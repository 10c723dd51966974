"""Faster lowerings of the primitives, a package for each platform. Importing registers them."""

from jsparse.backends import cpu  # noqa: F401

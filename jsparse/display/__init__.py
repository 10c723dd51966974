"""Looking at arrays: as text, as HTML in a notebook, and on matplotlib axes."""

from jsparse.display.notebook import html
from jsparse.display.plotting import spy
from jsparse.display.text import dump, summary

__all__ = ["dump", "html", "spy", "summary"]

"""Prepares the docstrings for the API reference."""

import griffe


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """griffe renders `>>>` lines as code only under the plural heading."""
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_attribute_instance(self, *, attr, **_):
        """The array's reductions get their docstrings at import, so the source shows none."""
        if attr.parent.name == "Methods" and not attr.name.startswith("_"):
            attr.docstring = griffe.Docstring(griffe.dynamic_import(attr.path).__doc__, parent=attr)
            attr.value, attr.labels = None, {"method"}

"""Sphinx's settings. The site is these Markdown pages, and a page for each public name."""

import kernelweave

project = "kernelweave"
release = kernelweave.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
smartquotes = False  # "auto" must stay as it is typed
default_role = "literal"
templates_path = exclude_patterns = ["templates"]

autodoc_typehints = "none"
numpydoc_show_class_members = False
# scikit-learn's plumbing, whose docstrings refer to pages of its own site, and Evaluation.of.
_ROUTED = ("fit", "partial_fit", "predict", "predict_proba", "decision_function", "score")
_HIDDEN = ["get_metadata_routing", "set_output", "of", *(f"set_{name}_request" for name in _ROUTED)]
autodoc_default_options = {"exclude-members": ",".join(_HIDDEN)}


def hide_constructor(app, what, name, *rest):
    """Users receive these types, and never make them."""
    return ("", None) if name.endswith((".Dataset", ".Evaluation", ".Problem")) else None


def setup(app):
    app.connect("autodoc-process-signature", hide_constructor, priority=100)

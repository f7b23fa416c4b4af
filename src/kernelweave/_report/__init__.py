"""The HTML report of an evaluation."""

from kernelweave._extras import require

# Importing this package is the check, before any work, that a report can be drawn.
for _library in ("matplotlib", "jinja2"):
    require(_library, "plot", "The report")

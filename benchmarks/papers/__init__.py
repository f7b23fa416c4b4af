"""Do we reproduce the papers' experiments?"""

from benchmarks.papers import emkl, mkmed, simplemkl

PARTS = {
    "mkmed": mkmed.accuracy,
    "mkmed-curves": mkmed.curves,
    "emkl": emkl.errors,
    "emkl-images": emkl.described,
    "emkl-encoder": emkl.embedded,
    "emkl-settings": emkl.settings,
    "emkl-time": emkl.times,
    "simplemkl": simplemkl.accuracy,
    "simplemkl-time": simplemkl.times,
}

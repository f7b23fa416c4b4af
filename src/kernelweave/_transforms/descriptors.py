"""What an image shows without a pretrained model: its pixels, its edges and its colours.

Each descriptor is non-negative and no longer than 1, and depends on nothing but its image.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.pictures import pillow

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDE = 64  # of the square that every image is resized to
_PIXELS = 16  # along a side
_GRIDS = 4, 8  # cells along a side
_DIRECTIONS = 12
_SHADES = 4  # of each of red, green and blue
_ROUNDING = 1e-12

WIDTHS = {
    "pixels": 3 * _PIXELS**2,
    "gradients": _DIRECTIONS * sum(grid**2 for grid in _GRIDS),
    "colours": _SHADES**3,
}


def describe(image: "Image") -> Array:
    """The descriptors of an RGB image, side by side, in the order of `WIDTHS`."""
    square = image.resize((_SIDE, _SIDE), pillow().Resampling.BICUBIC)
    bands = np.moveaxis(np.asarray(square), 2, 0) / 255
    return np.concatenate([_pixels(bands), _gradients(bands), _colours(bands)])


def _pixels(bands: Array) -> Array:
    block = _SIDE // _PIXELS
    means = bands.reshape(3, _PIXELS, block, _PIXELS, block).mean(axis=(2, 4))
    return means.ravel() / np.sqrt(means.size)


def _gradients(bands: Array) -> Array:
    """Histograms of oriented gradients (Dalal and Triggs, 2005), on a coarse and a fine grid.

    A pixel has the gradient of its steepest band, and shares its length among the nearest
    directions and cells.
    """
    down, across = np.gradient(bands, axis=(1, 2))
    steepest = (down**2 + across**2).argmax(axis=0)
    down = np.choose(steepest, down)
    across = np.choose(steepest, across)
    turns = np.arctan2(down, across) / (2 * np.pi) % 1
    votes = np.hypot(down, across) * _shared(turns * _DIRECTIONS, _DIRECTIONS)
    histograms = [_cells(grid) @ votes @ _cells(grid).T for grid in _GRIDS]
    return np.concatenate(list(map(_root_shares, histograms))) / np.sqrt(len(_GRIDS))


def _colours(bands: Array) -> Array:
    """A joint histogram of red, green and blue."""
    red, green, blue = (_shared(band.ravel() * (_SHADES - 1), _SHADES) for band in bands)
    return _root_shares((red[:, None] * green) @ blue.T)


def _shared(positions: Array, n_bins: int) -> Array:
    """Each position's linear shares in the bins on either side, which lie in a circle."""
    lower = positions.astype(int)
    upper_share = (positions - lower)[None]
    shares = np.zeros((n_bins, *positions.shape))
    np.put_along_axis(shares, lower[None] % n_bins, 1 - upper_share, axis=0)
    np.put_along_axis(shares, (lower[None] + 1) % n_bins, upper_share, axis=0)
    return shares


@cache
def _cells(grid: int) -> Array:
    """Each pixel's linear shares in the cells along a side, as (grid, n_pixels)."""
    positions = (np.arange(_SIDE) + 0.5) * grid / _SIDE - 0.5
    return np.maximum(1 - np.abs(positions - np.arange(grid)[:, None]), 0)


def _root_shares(histogram: Array) -> Array:
    """The Euclidean distance between these is Hellinger's between the histograms."""
    return np.sqrt(histogram.ravel() / max(histogram.sum(), _ROUNDING))

"""Draw concepts.png from the tables that `kernelweave demo --write FOLDER` saves.

python docs/figures/concepts.py FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import kernelweave as kw

folder, names, digits = Path(sys.argv[1]), ("top", "bottom", "noise"), (0, 3, 5, 8, 9)
files = {name: folder / f"{name}.csv" for name in names}
data = kw.read_data(views=files, labels=folder / "labels.csv")
weights = kw.MKMEDClassifier(data.views).fit(data.X, data.y).view_weights_
rows = np.concatenate([np.flatnonzero(data.y == digit)[:12] for digit in digits])
kernels = {name: kw.kernels.RBF()(*[data.tables[name][rows]] * 2) for name in names}

figure, page = plt.subplots(figsize=(10, 4.3))
page.set(xlim=(0, 100), ylim=(0, 43))
page.axis("off")


def picture(values, box, colours):
    axes = page.inset_axes(box, transform=page.transData, xticks=[], yticks=[])
    axes.imshow(values, colours, aspect="auto")


def arrow(start, end, width=1.2):
    style = {"arrowstyle": "-|>", "color": "0.35", "linewidth": width}
    page.annotate("", end, start, arrowprops=style)


def write(x, y, text, **style):
    page.text(x, y, text, ha="center", va="center", **{"size": 11} | style)


for name, y in zip(names, (31, 19, 7), strict=True):
    write(3.5, y, name)
    picture(
        np.hstack(data.tables[name][rows[::12]].reshape(-1, 4, 8)), (8, y - 1.5, 26, 3), "Greys"
    )
    arrow((35, y), (39, y))
    picture(kernels[name], (40, y - 5, 10, 10), "Blues")
    write(55, y, f"× {weights[name]:.2f}", weight="bold")
    arrow((59, y), (66, 19 + (y - 19) / 3), 0.5 + 4 * weights[name])
picture(sum(weights[name] * kernels[name] for name in names), (67, 10, 18, 18), "Blues")
arrow((86, 19), (90, 19))
write(95.5, 19, "“This is\nan 8.”", size=12)
headings = {
    21: ("Views", "describe each sample"),
    44: ("Kernels", "compare samples"),
    58: ("Weights", "are learned"),
    76: ("Their sum", "compares on all views"),
    95: ("One model", "predicts"),
}
for x, (title, note) in headings.items():
    write(x, 41.5, title, size=13, weight="bold")
    write(x, 38.7, note, size=10, color="0.3")
figure.subplots_adjust(0, 0, 0.99, 1)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)

"""Learning the kernels' statistics from the training rows, in the precision that they need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelweave._arrays import Array, reciprocal, size_of
from kernelweave._checks import check_choice
from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._data.precomputed import KernelLayout, check_definite
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import rows_for_every_view
from kernelweave._gram.gram import Gram
from kernelweave._gram.stored_measures import training_operands
from kernelweave._gram.tiling import Reference, row_means
from kernelweave._kernels.dictionary import Choice, Dictionary, products_across_views
from kernelweave._kernels.formulas import RBF, Function
from kernelweave._kernels.kernel_set import BaseKernel, KernelSet
from kernelweave._kernels.measures import Operand
from kernelweave._kernels.representation import Representation
from kernelweave._kernels.specification import (
    choose_kernels,
    feature_base_kernels,
    numbered,
    precomputed_base_kernels,
)
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.screening import (
    Labels,
    count_discoveries,
    leading_columns,
    log_p_values,
)
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import TrainingView

# A kernel's centre costs a pass over pairs of rows. Past the first size, a sample stands in.
_EXACT_CENTRE_ROWS, _SAMPLED_CENTRE_ROWS = 4000, 1000
_MOST_SCREENED = 0.2  # of a view's columns; a signal that is spread wider needs no screening
_THREADED_BYTES = 4 * 10**6
_WORST_ERROR = 1e-2  # in a normalised kernel value; beyond it a fit would be meaningless
# Below both these sizes float32 saves too little to be worth its rounding.
_FLOAT32_ROWS, _FLOAT32_ENTRIES = 400, 3 * 10**6


@dataclass
class KernelSettings:
    """What shapes the kernels. `precision` is the error that a normalised entry may have.

    Weights that the user gave come with `matches`, which says how well they suit kernels of these
    names, and so picks one of the `dictionaries`.
    """

    layout: Layout
    kernels: Any
    scale: Any
    normalize: str | None
    precision: float
    seed: int
    centred: bool = True
    dictionaries: tuple[Dictionary, ...] = (Dictionary.BASIC,)
    matches: Callable[[list[str]], int] | None = None
    suit = property(None, lambda self, given: setattr(self, "matches", given))  # TEMPORARY


class GramBuilder:
    """Builds the Gram of the training rows, and then those of its kernels that saw the labels
    again, for each held-out fold. `transforms` are the fitted ones.

    `offered` names every kernel of the dictionary, even those that screening has left out.
    """

    def __init__(
        self, settings: KernelSettings, transforms: Transforms, resources: Resources
    ) -> None:
        check_choice("normalize", settings.normalize, ("trace", "sphere", None))
        self._settings, self._transforms, self._resources = settings, transforms, resources
        self.offered: list[str] = []
        self._centred = settings.centred and settings.normalize is not None

    def build(self, rows: Sample, weights: Array, labels: Callable[[], Labels] | None) -> Gram:
        """Without `labels`, nothing is screened."""
        settings, layout, sample = self._settings, self._settings.layout, self._transforms(rows)
        chosen = _reference_rows(sample, settings.seed)
        if isinstance(layout, KernelLayout):
            if settings.normalize == "sphere":
                raise ValueError(
                    "normalize='sphere' needs k(x, x) for new rows, which precomputed kernels do "
                    "not give. Use 'trace', or normalise the kernels yourself and pass None."
                )
            return self._gram(*precomputed_base_kernels(layout), sample, weights, chosen)
        views = training_views(layout, sample, weights, chosen, self._transforms)
        choices, products = self._choose(views, labels is not None)
        self._learn_scalings(views, choices)
        screened = {}
        if wide := [v for v, chosen in enumerate(choices) if any(c.screened for c in chosen)]:
            assert labels is not None
            given = labels()
            found = self._resources.map(
                lambda v: log_p_values(views[v], given, self._resources)[0], wide
            )
            for v, log_p in zip(wide, found, strict=True):
                count, most = count_discoveries(log_p), int(_MOST_SCREENED * len(log_p))
                if settings.matches is not None or 0 < count <= most:
                    screened[v] = leading_columns(log_p, min(max(count, 1), most))
                else:
                    choices[v] = [choice for choice in choices[v] if not choice.screened]
        self._screened_views = {v: views[v] for v in screened}
        self._choices, self._counts = choices, {v: len(kept) for v, kept in screened.items()}
        kernels = feature_base_kernels(
            sample, views, choices, self._centred, settings.seed, screened
        )
        # On few rows, the quantiles of a wide view are nearly as large as it is.
        scalings = {
            id(representation.scaling): representation.scaling for representation in kernels[0]
        }
        size = sum(size_of(part) for one in scalings.values() for part in vars(one).values())
        self._room = self._resources.memory.reserve(size, "Scaling the views")
        gram = self._gram(*kernels, sample, weights, chosen)
        return gram.with_products(products_across_views(choices, views)) if products else gram

    def _learn_scalings(self, views: list[TrainingView], choices: list[list[Choice]]) -> None:
        """On threads, the passes over each view that the dictionary's kernels are about to need."""
        jobs = dict.fromkeys(
            (view, choice.scaling)
            for view, chosen in zip(views, choices, strict=True)
            for choice in chosen
            if choice.automatic and not choice.screened and type(choice.formula) is RBF
        )
        is_large = sum(size_of(view.table) for view in views) > _THREADED_BYTES
        self._resources.map(lambda job: job[0].scaled_moments(job[1]), list(jobs), threads=is_large)

    def _choose(self, views: list[TrainingView], labelled: bool) -> tuple[list[list[Choice]], bool]:
        """Each view's kernels, and whether products across views follow them."""
        settings = self._settings
        offers = []
        for dictionary in settings.dictionaries:
            choices = choose_kernels(
                settings.layout, views, settings.kernels, settings.scale, dictionary
            )
            choices = [[c for c in chosen if labelled or not c.screened] for chosen in choices]
            names = [
                c.name(view.name)
                for view, chosen in zip(views, choices, strict=True)
                for c in chosen
            ]
            pairs = products_across_views(choices, views) if dictionary == Dictionary.FULL else []
            offered = numbered(names) + [f"{names[a]} * {names[b]}" for a, b in pairs]
            offers.append((offered, choices, pairs))
            if settings.matches is None:
                break
        matches = settings.matches or len
        self.offered, choices, pairs = max(offers, key=lambda offer: matches(offer[0]))
        return choices, bool(pairs)

    def for_folds(
        self, gram: Gram, rows: Sample, weights: Array, y: Any, labels: Labels
    ) -> Iterator[Gram]:
        """The kernels in `gram.uses_labels`, on the same rows, learned again under each row of the
        labels' weights. Screening keeps as many columns as it did before.
        """
        settings, stale = self._settings, gram.uses_labels
        flags, reference = iter(stale), _reference_rows(rows, settings.seed)
        choices = [[choice for choice in chosen if next(flags)] for chosen in self._choices]
        counts = {v: n for v, n in self._counts.items() if choices[v]}
        sample, refits = gram.sample, any(self._transforms.uses_labels)
        for k, fold_weights in enumerate(labels.weights):
            if refits or not k:  # otherwise the views stay, and one pass screens all the folds
                sample = self._transforms.fitted(rows, y, fold_weights)(rows) if refits else sample
                views = training_views(
                    settings.layout, sample, weights, reference, self._transforms
                )
                for v in [] if refits else counts:  # scalings owe nothing to the labels
                    views[v].inherit(self._screened_views[v])
                log_p = {v: log_p_values(views[v], labels, self._resources) for v in counts}
            screened = {v: leading_columns(log_p[v][k], count) for v, count in counts.items()}
            kernels = feature_base_kernels(
                sample, views, choices, self._centred, settings.seed, screened
            )
            refitted = self._gram(*kernels, sample, weights, reference)
            yield refitted.with_products(gram.kernels.products if stale.all() else [])

    def _gram(
        self,
        representations: list[Representation],
        base_kernels: list[BaseKernel],
        sample: Sample,
        weights: Array,
        chosen: Array,
    ) -> Gram:
        """`chosen` are the rows that the kernels are centred on."""
        statistics = np.zeros(len(base_kernels)), np.ones(len(base_kernels))
        kernels = KernelSet(
            representations, base_kernels, self._settings.normalize, self._centred, *statistics
        )
        whole = len(chosen) == len(sample)
        reference = Reference(sample if whole else sample.take(chosen), weights[chosen])
        return _normalised(kernels, sample, reference, self._settings.precision, self._resources)


def _normalised(
    kernels: KernelSet, sample: Sample, reference: Reference, precision: float, resources: Resources
) -> Gram:
    base_kernels = kernels.base_kernels
    for base, rows in zip(base_kernels, reference.sample.present[kernels.sources], strict=True):
        if not rows.any():
            refuse_empty_view(kernels.representations[base.representation].view_name)

    # Dividing by a small distance from the centre, as "sphere" does, magnifies rounding.
    large = len(sample) > _FLOAT32_ROWS or len(sample) ** 2 * len(base_kernels) > _FLOAT32_ENTRIES
    single = large and kernels.normalize != "sphere" and precision > 1e-7
    for real in (np.float32, np.float64) if single else (np.float64,):
        dtype = np.dtype(real)
        with np.errstate(all="ignore"):
            operands = training_operands(kernels, reference.sample, dtype, resources)
            means = _learn_statistics(kernels, operands, reference, dtype, resources)
            errors = _magnitudes(kernels, operands) * np.finfo(real).eps
        if dtype == np.float64 or (errors <= precision).all():
            break
        operands.clear()  # the next ones need their memory
    if not (errors <= _WORST_ERROR).all():
        name = base_kernels[int(np.argmax(np.nan_to_num(errors, nan=np.inf)))].name
        raise ValueError(
            f"The values of kernel {name!r} are not finite, or are on too large a scale for the "
            "differences between rows to survive rounding. Use scale='standard', or a smaller "
            "gamma or degree."
        )
    _check_functions(kernels, operands)
    if reference.sample is not sample:
        return Gram(kernels, sample, reference, dtype, resources)
    rows = kernels.rows(sample, operands, means, dtype)
    return Gram(kernels, sample, reference, dtype, resources, rows, means)


def training_views(
    layout: Layout, sample: Sample, weights: Array, reference: Array, transforms: Transforms
) -> list[TrainingView]:
    flags = transforms.uses_labels, transforms.scaled
    parts = zip(layout.names, sample.tables, sample.present, *flags, strict=True)
    return [
        TrainingView(name, table, weights * present, reference, uses_labels, is_scaled)
        for name, table, present, uses_labels, is_scaled in parts
    ]


def _reference_rows(sample: Sample, seed: int) -> Array:
    if len(sample) <= _EXACT_CENTRE_ROWS:
        return np.arange(len(sample))
    return rows_for_every_view(sample, _SAMPLED_CENTRE_ROWS, seed)


def _learn_statistics(
    kernels: KernelSet,
    operands: list[Operand | None],
    reference: Reference,
    dtype: np.dtype,
    resources: Resources,
) -> Array | None:
    """Set the kernels' grand means and factors, and return the reference rows' own means."""
    if kernels.normalize is None and reference.sample.present.all():
        return None
    n_rows, shares = len(reference.sample), reference.shares(kernels)
    means = row_means(kernels, operands, operands, shares, n_rows, dtype, resources)
    kernels.grand_means = np.vecdot(means, shares)
    if kernels.normalize is not None:
        diagonal = np.vecdot(kernels.diagonals(operands, n_rows), shares)
        variance = diagonal - kernels.grand_means * kernels.centred
        if dtype == np.float64:  # a constant kernel is ignored; in float32 it asks for float64
            variance[np.abs(variance) <= 1e-13 * np.abs(diagonal)] = 0
            kernels.factors = reciprocal(np.sqrt(np.abs(variance)))
        else:
            kernels.factors = 1 / np.sqrt(variance)
    return means


def _magnitudes(kernels: KernelSet, operands: list[Operand | None]) -> Array:
    """The size of the numbers that go into each normalised kernel, which sets its rounding."""
    sizes = np.zeros(len(kernels.base_kernels))
    for group, operand in zip(kernels.groups, operands, strict=True):
        assert operand is not None
        for k in group.positions:
            sizes[k] = kernels.base_kernels[k].formula._magnitude(operand.diag)
    return np.where(np.isfinite(kernels.grand_means), sizes * kernels.factors**2, np.inf)


def _check_functions(kernels: KernelSet, operands: list[Operand | None]) -> None:
    for group, operand in zip(kernels.groups, operands, strict=True):
        base = kernels.base_kernels[group.positions[0]]
        if isinstance(base.formula, Function) and operand is not None:
            some = operand[:: len(operand.diag) // 96 + 1]
            block = group.measure.pairs(some, some).astype(np.float64)
            if not np.isfinite(block).all():
                raise ValueError(f"Kernel {base.name!r} returned NaN or infinity.")
            if np.abs(block - block.T).max() > 1e-4 * np.abs(block).max():
                raise ValueError(f"Kernel {base.name!r} is not symmetric: k(x, z) ≠ k(z, x).")
            check_definite(block, f"Kernel {base.name!r}")

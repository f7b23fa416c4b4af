"""Building a Gram from training rows: choosing its kernels, screening wide views, and refitting."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from kernelweave._arrays import Array, size_of
from kernelweave._checks import check_choice
from kernelweave._data.converters.base import NUMBER
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import rows_for_every_view
from kernelweave._gram.gram import Gram
from kernelweave._gram.normalisation import normalised_gram
from kernelweave._gram.tiling import Reference
from kernelweave._kernels.base_kernels import BaseKernel
from kernelweave._kernels.dictionary import Choice, Dictionary, products_across_views
from kernelweave._kernels.families import find_families
from kernelweave._kernels.fitting import feature_base_kernels, numbered, precomputed_base_kernels
from kernelweave._kernels.formulas import RBF
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.representation import Representation
from kernelweave._kernels.specification import choose_kernels
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.scaling import Relevant, Scaling
from kernelweave._transforms.screening import (
    Labels,
    count_discoveries,
    leading_columns,
    log_p_values,
)
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import Relevance, TrainingView

# A kernel's centre costs a pass over pairs of rows. Past the first size, a sample stands in.
_EXACT_CENTRE_ROWS = 4000
_SAMPLED_CENTRE_ROWS = 1000
_MOST_SCREENED = 0.2  # of a view's columns; a signal that is spread wider needs no screening
_THREADED_BYTES = 4 * 10**6


class GivenWeights(Protocol):
    """Weights that the user gave, which may have been learned on the kernels of any dictionary."""

    def matches(self, names: list[str]) -> int:
        """How well they suit kernels of these names: more is better."""

    def weighted(self, names: list[str]) -> list[str]:
        """Those of these kernels that get weight."""


@dataclass
class Supervision:
    """What the kernels may learn from the labels.

    `labels` are those to screen by. `metric` gives the relevance of some of these views' columns,
    by the views' positions. Unless it is told that it is required, it may find none worth having.
    """

    labels: Callable[[], Labels]
    metric: Callable[[dict[int, TrainingView], bool], dict[int, Relevance]]


@dataclass
class KernelSettings:
    """What shapes the kernels. `kernels` and `scale` are as the user gave them.

    `precision` is the error that a normalised entry may have. Weights that were `given` pick one of
    the `dictionaries`. With `finds_families`, the user did not divide the columns into views.
    """

    layout: Layout
    kernels: Any
    scale: Any
    normalize: str | None
    precision: float
    seed: int
    centred: bool = True
    dictionaries: tuple[Dictionary, ...] = (Dictionary.BASIC,)
    given: GivenWeights | None = None
    finds_families: bool = False


@dataclass
class _Offer:
    """One dictionary's kernels for each view, and the names of those and of any products."""

    choices: list[list[Choice]]
    names: list[str]
    has_products: bool


class GramBuilder:
    """Builds the Gram of the training rows, whose `transforms` have been fitted.

    It can then build the kernels that saw the labels again, for each held-out fold. `offered` names
    every kernel of the dictionary, even those that the labels have shown to be of no use.
    """

    def __init__(
        self, settings: KernelSettings, transforms: Transforms, resources: Resources
    ) -> None:
        check_choice("normalize", settings.normalize, ("trace", "sphere", None))
        self._settings = settings
        self._transforms = transforms
        self._resources = resources
        self._centred = settings.centred and settings.normalize is not None
        self.offered: list[str] = []
        # What `build` chose, for the folds: the kernels, and each screened view with its columns.
        self._choices: list[list[Choice]] = []
        self._screened_views: dict[int, TrainingView] = {}
        self._screened_columns: dict[int, Array] = {}

    def build(self, rows: Sample, weights: Array, supervision: Supervision | None) -> Gram:
        """The Gram of these rows. Without `supervision`, no kernel learns from the labels."""
        settings = self._settings
        sample = self._transforms(rows)
        reference = _reference_rows(sample, settings.seed)
        if isinstance(settings.layout, KernelLayout):
            if settings.normalize == "sphere":
                raise ValueError(
                    "normalize='sphere' needs k(x, x) for new rows, which precomputed kernels do "
                    "not give. Use 'trace', or normalise the kernels yourself and pass None."
                )
            representations, bases = precomputed_base_kernels(settings.layout)
            return self._gram(representations, bases, sample, weights, reference)

        views = training_views(settings.layout, sample, weights, reference, self._transforms)
        if settings.finds_families:
            self._find_families(views)
        offer = self._best_offer(views, has_labels=supervision is not None)
        self.offered = offer.names
        self._learn_scalings(views, offer.choices)
        screened = {}
        with_metric = []
        if supervision is not None:
            screened = self._screen(views, offer.choices, supervision.labels)
            with_metric = self._learn_metric(views, offer, supervision)

        def is_kept(view: int, choice: Choice) -> bool:
            if choice.screened:
                return view in screened
            return view in with_metric or not choice.needs_labels

        choices = [
            [choice for choice in chosen if is_kept(view, choice)]
            for view, chosen in enumerate(offer.choices)
        ]
        self._choices = choices
        self._screened_views = {view: views[view] for view in screened}
        self._screened_columns = screened

        representations, bases = feature_base_kernels(
            sample, views, choices, self._centred, settings.seed, screened
        )
        self._reserve_scalings(representations)
        gram = self._gram(representations, bases, sample, weights, reference)
        if offer.has_products:
            return gram.with_products(products_across_views(choices, views))
        return gram

    def _find_families(self, views: list[TrainingView]) -> None:
        layout = self._settings.layout
        if layout.column_names is None:
            return
        for position, view in enumerate(views):
            names = layout.feature_names(position)
            has_only_numbers = set(layout.view_kinds(position) or ()) <= {NUMBER}
            if has_only_numbers and len(names) == view.width and not view.uses_labels:
                view.families = find_families(names)

    def _best_offer(self, views: list[TrainingView], has_labels: bool) -> _Offer:
        dictionaries = self._settings.dictionaries
        given = self._settings.given
        if given is None:
            return self._offer(dictionaries[0], views, has_labels)
        offers = [self._offer(dictionary, views, has_labels) for dictionary in dictionaries]
        return max(offers, key=lambda offer: given.matches(offer.names))

    def _offer(self, dictionary: Dictionary, views: list[TrainingView], has_labels: bool) -> _Offer:
        settings = self._settings
        choices = choose_kernels(
            settings.layout, views, settings.kernels, settings.scale, dictionary
        )
        if not has_labels:
            choices = [[one for one in chosen if not one.needs_labels] for chosen in choices]
        names = []
        for view, chosen in zip(views, choices, strict=True):
            names += [choice.name(view.name) for choice in chosen]
        pairs = products_across_views(choices, views) if dictionary == Dictionary.FULL else []
        products = [f"{names[first]} * {names[second]}" for first, second in pairs]
        return _Offer(choices, numbered(names) + products, has_products=bool(pairs))

    def _learn_scalings(self, views: list[TrainingView], choices: list[list[Choice]]) -> None:
        """Make, on threads, the passes over each view that the dictionary's kernels will need."""
        jobs: list[tuple[TrainingView, type[Scaling]]] = []
        for view, chosen in zip(views, choices, strict=True):
            for choice in chosen:
                needs_moments = choice.automatic and type(choice.formula) is RBF
                if needs_moments and not choice.needs_labels and choice.family is None:
                    jobs.append((view, choice.scaling))

        def learn(job: tuple[TrainingView, type[Scaling]]) -> None:
            view, scaling = job
            view.scaled_moments(scaling)

        is_large = sum(size_of(view.table) for view in views) > _THREADED_BYTES
        self._resources.map(learn, list(dict.fromkeys(jobs)), threads=is_large)

    def _screen(
        self, views: list[TrainingView], choices: list[list[Choice]], labels: Callable[[], Labels]
    ) -> dict[int, Array]:
        """The columns to keep, for each view where a few stand out and a kernel wants them."""
        wide = [k for k, chosen in enumerate(choices) if any(one.screened for one in chosen)]
        if not wide:
            return {}
        given = labels()
        found = self._resources.map(lambda k: log_p_values(views[k], given, self._resources), wide)
        is_required = self._settings.given is not None  # the user's weights may name its kernels
        screened = {}
        for view, (log_p,) in zip(wide, found, strict=True):
            count = count_discoveries(log_p)
            most = int(_MOST_SCREENED * len(log_p))
            if is_required or 0 < count <= most:
                screened[view] = leading_columns(log_p, min(max(count, 1), most))
        return screened

    def _learn_metric(
        self, views: list[TrainingView], offer: _Offer, supervision: Supervision
    ) -> list[int]:
        """Set the views' relevance, and return the views that keep their kernels on it."""
        names = []
        candidates = {}
        for position, (view, chosen) in enumerate(zip(views, offer.choices, strict=True)):
            own = [choice.name(view.name) for choice in chosen if choice.scaling is Relevant]
            if own:
                names += own
                candidates[position] = view
        given = self._settings.given
        is_wanted = bool(candidates)
        if given is not None:
            factors = [part for name in given.weighted(offer.names) for part in name.split(" * ")]
            is_wanted = any(name in factors for name in names)
        learned = supervision.metric(candidates, given is not None) if is_wanted else {}
        for position, relevance in learned.items():
            views[position].relevance = relevance
        # A list of weights has a place for every kernel.
        return list(learned if given is None else candidates)

    def _reserve_scalings(self, representations: list[Representation]) -> None:
        """Count the scalings: on few rows, a wide view's quantiles are nearly as large as it is."""
        scalings = {id(one.scaling): one.scaling for one in representations}
        size = sum(size_of(part) for one in scalings.values() for part in vars(one).values())
        self._room = self._resources.memory.reserve(size, "Scaling the views")

    def for_folds(
        self, gram: Gram, rows: Sample, weights: Array, y: Any, labels: Labels
    ) -> Iterator[Gram]:
        """The kernels in `gram.uses_labels`, learned again under each row of the labels' weights.

        They are on the same rows, and screening keeps as many columns as it did before. `y` is as
        the user's transformers take it.
        """
        settings = self._settings
        stale = gram.uses_labels
        reference = _reference_rows(rows, settings.seed)
        is_stale = iter(stale)
        choices = [[choice for choice in chosen if next(is_stale)] for chosen in self._choices]
        counts = {view: len(kept) for view, kept in self._screened_columns.items() if choices[view]}
        products = gram.kernels.products if stale.all() else []

        def views_of(sample: Sample) -> list[TrainingView]:
            return training_views(settings.layout, sample, weights, reference, self._transforms)

        def screenings(views: list[TrainingView]) -> dict[int, Array]:
            return {view: log_p_values(views[view], labels, self._resources) for view in counts}

        def refitted(
            fold: int, sample: Sample, views: list[TrainingView], log_p: dict[int, Array]
        ) -> Gram:
            screened = {view: leading_columns(log_p[view][fold], counts[view]) for view in counts}
            representations, bases = feature_base_kernels(
                sample, views, choices, self._centred, settings.seed, screened
            )
            refit = self._gram(representations, bases, sample, weights, reference)
            return refit.with_products(products)

        if any(self._transforms.uses_labels):
            for fold, fold_weights in enumerate(labels.weights):
                sample = self._transforms.fitted(rows, y, fold_weights)(rows)
                views = views_of(sample)
                yield refitted(fold, sample, views, screenings(views))
            return
        # The views stay, their scalings owe nothing to the labels, and one pass screens all folds.
        views = views_of(gram.sample)
        for view in counts:
            views[view].inherit(self._screened_views[view])
        log_p = screenings(views)
        for fold in range(len(labels.weights)):
            yield refitted(fold, gram.sample, views, log_p)

    def _gram(
        self,
        representations: list[Representation],
        base_kernels: list[BaseKernel],
        sample: Sample,
        weights: Array,
        reference_rows: Array,
    ) -> Gram:
        kernels = KernelSet(
            representations,
            base_kernels,
            normalize=self._settings.normalize,
            centred=self._centred,
            grand_means=np.zeros(len(base_kernels)),
            factors=np.ones(len(base_kernels)),
        )
        is_whole = len(reference_rows) == len(sample)
        centred_on = sample if is_whole else sample.take(reference_rows)
        reference = Reference(centred_on, weights[reference_rows])
        precision = self._settings.precision
        return normalised_gram(kernels, sample, reference, precision, self._resources)


def training_views(
    layout: Layout, sample: Sample, weights: Array, reference: Array, transforms: Transforms
) -> list[TrainingView]:
    """Each view of a transformed sample. `reference` is as in `TrainingView`."""
    uses_labels = transforms.uses_labels
    is_scaled = transforms.scaled
    views = [
        TrainingView(
            name,
            table=sample.tables[view],
            weights=weights * sample.present[view],
            reference=reference,
            uses_labels=uses_labels[view],
            is_scaled=is_scaled[view],
            families=transforms.families(view),
        )
        for view, name in enumerate(layout.names)
    ]
    for table in layout.counts:
        for position in map(layout.index, table.views):
            origins, _ = transforms.origins(layout, position)
            views[position].is_share |= np.isin(layout.positions(position)[origins], table.columns)
    return views


def _reference_rows(sample: Sample, seed: int) -> Array:
    """The rows that the kernels are centred on."""
    if len(sample) <= _EXACT_CENTRE_ROWS:
        return np.arange(len(sample))
    return rows_for_every_view(sample, _SAMPLED_CENTRE_ROWS, seed)

"""Signatures of simulated studies, given a known column such as the site or the age.

Each case takes a generator and a `gap`, as the designs do, and returns the fitted signature.
"""

import numpy as np

import kernelweave as kw
from benchmarks.shared.data import survival_outcome
from benchmarks.shared.designs import N_MARKERS

WIDTH = 200


def given(known, X, y, **settings):
    views = {"known": [0], "measured": slice(1, None)}
    return kw.Signature(views, reference="known", **settings).fit(np.column_stack([known, X]), y)


def by_groups(design, rng, gap):
    study = design(rng, gap, WIDTH)
    return kw.Signature().fit(study.X, study.y, groups=study.groups)


def by_reference(design, rng, gap):
    study = design(rng, gap, WIDTH)
    return given(study.groups, study.X, study.y)


def by_noisy_site(rng, gap):
    """The only site with both classes in number varies three times as much as the others."""
    site = np.repeat([0, 1, 2], [40, 60, 60])
    y = (rng.random(len(site)) < np.array([0.5, 0.05, 0.95])[site]).astype(int)
    X = rng.normal(size=(len(y), WIDTH))
    X[:, :N_MARKERS] += gap * y[:, None]
    return given(site, X * np.where(site == 0, 3, 1)[:, None], y)


def by_age(labels, rng, gap):
    """The labels and every column rise steeply with age."""
    age = rng.normal(size=150)
    X = 2 * age[:, None] + rng.normal(size=(len(age), WIDTH))
    own = rng.normal(size=len(age))
    X[:, :N_MARKERS] += gap * own[:, None]
    return given(age, X, labels(rng, 1.5 * age + own))


def classes(rng, scores):
    return (scores + rng.logistic(size=len(scores)) / 2 > 0).astype(int)


def numbers(rng, scores):
    return scores + rng.normal(size=len(scores))


def survival(rng, scores):
    times = rng.exponential(np.exp(-scores))
    ends = rng.exponential(3, len(scores))
    return survival_outcome(np.minimum(times, ends), times < ends)


def has_a_marker(signature):
    return signature.get_support()[-WIDTH:][:N_MARKERS].any()


def covers(rng, n_rows):
    """For classes, numbers and survival at three sites, whether an interval holds the effect."""
    site = np.arange(n_rows) % 3
    noise = rng.normal(size=n_rows)
    feature = site + noise
    y = (rng.random(n_rows) < 0.3 + 0.2 * site).astype(int)
    cases = [
        (feature + y, y, 1),
        (feature, numbers(rng, feature), 0.5**0.5),
        (feature, survival(rng, site + 0.5 * noise), np.exp(0.5 * feature.std())),
    ]
    for column, labels, truth in cases:
        (found,) = given(site, column, labels, size=1).table_.itertuples()
        yield found.lower <= truth <= found.upper

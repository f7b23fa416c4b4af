"""Taking up a model from `fit` as a stream, and moving a stream to other kernel weights."""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import representative_rows
from kernelweave._fit.batches.reservoir import empty_reservoir
from kernelweave._fit.shard import Shard
from kernelweave._model.expansion import Expansion
from kernelweave._model.features import Features
from kernelweave._model.model import Model
from kernelweave._model.stream import Descent, Stream
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

_REMEDY = (
    "The model is unchanged. Set rank to a number and fit again, or clone the estimator to start "
    "afresh."
)


def resumed(model: Model, batch: Shard, rank: int, seed: int, resources: Resources) -> Stream:
    """The stream that goes on from a model of `fit`, whose support rows become its landmarks.

    The planes of an exact model, which are its linear kernels, stay as they are beside the stream.
    """
    expansion = model.predictor
    record = model.record
    assert isinstance(expansion, Expansion)
    if expansion.basis is None:
        raise ValueError(
            f"partial_fit cannot go on from an exact fit that kept no training rows, as one on "
            f"linear kernels alone does. {_REMEDY}"
        )
    if len(expansion.weights) > 1:
        raise ValueError(f"partial_fit cannot go on from weights for each task. {_REMEDY}")
    n_landmarks = len(record.support)
    if record.rank is None and n_landmarks > rank:
        raise ValueError(
            f"partial_fit would keep this exact model's {n_landmarks:,} support rows as landmarks, "
            f"but rank allows {rank:,}. The model is unchanged. Raise rank with set_params to go "
            "on, or set it before fit."
        )

    features = Features(expansion.basis, expansion.weights, [], expansion.single)
    some = batch.sample.take(representative_rows(batch.sample, sizes.pool_rows(n_landmarks), 0))
    mass = record.mass or float(n_landmarks)  # the oldest files do not say
    strength = record.chosen.get("c") or record.chosen["C"]
    assert isinstance(strength, int | float)
    return Stream(
        reservoir=empty_reservoir(batch),
        descent=imitate_model(replace(expansion, planes=None), features, some, mass, resources),
        landmarks=record.support,
        strength=strength,
        recent=np.zeros((0, len(expansion.intercept) + 1)),
        tuned_at=record.n_rows,
        prior_mass=mass,
        seed=seed,
    )


def imitate_model(
    model: Expansion, features: Features, sample: Sample, mass: float, resources: Resources
) -> Descent:
    """The descent that starts nearest to a model, in other features on the same landmarks."""
    landmarks = features.basis.centres
    features = features.whitened(landmarks, len(landmarks) > 1, resources)
    samples = [sample, landmarks]
    scores = np.vstack([model.scores(rows, resources) for rows in samples])
    return imitate_scores(features, samples, scores, mass, resources)


def imitate_scores(
    features: Features, samples: list[Sample], scores: Array, mass: float, resources: Resources
) -> Descent:
    """The descent that starts nearest to these scores of some rows, among them the landmarks.

    Its features are turned onto their principal axes over those rows.
    """
    values = np.vstack([features.transform(one, resources)[0] for one in samples], dtype=float)
    means = values.mean(axis=0)
    values -= means
    with resources.threaded_blas(len(means)):
        variances, axes = eigh(values.T @ values / len(values), driver="evd")
        turned = replace(features, whiteners=[features.whiteners[0] @ axes])
    variances = np.maximum(variances, 1e-10 * variances.max(initial=1e-100))

    intercept = scores.mean(axis=0)
    weights = axes.T @ (values.T @ (scores - intercept)) / len(values) / variances[:, None]
    points = np.vstack([weights, intercept])
    return Descent(
        features=turned,
        means=means @ axes,
        variances=np.append(variances, 1),
        points=points,
        averages=points,
        curvatures=np.zeros(len(intercept)),
        mass=float(mass),
    )

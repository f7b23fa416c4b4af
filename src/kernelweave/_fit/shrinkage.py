"""The first step of calibration: scores that overfit are drawn towards their targets' means."""

from dataclasses import replace

from kernelweave._model.expansion import Expansion
from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import HeldOut


def shrunk(model: Model, held_out: HeldOut) -> tuple[Model, HeldOut]:
    """The model and its held-out scores under the outcome's `shrinkage`, if it has any."""
    targets = held_out.targets.take(held_out.index)
    factors = model.outcome.shrinkage(targets, held_out.scores)
    if factors is None:
        return model, held_out
    assert isinstance(model.predictor, Expansion)
    shifts = (1 - factors) * model.outcome.neutral_scores(held_out.targets)
    predictor = model.predictor.rescaled(factors, shifts)
    record = replace(model.record, dual_coef=model.record.dual_coef * factors[:, None])
    scores = held_out.scores * factors + shifts
    return replace(model, predictor=predictor, record=record), replace(held_out, scores=scores)

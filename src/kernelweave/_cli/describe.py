"""The command inspect: what a model holds, and what it chose."""

import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernelweave._checks import counted
from kernelweave._cli.console import show
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._io.model_file import load

_SETTINGS = ("c", "margin_prior", "C", "D", "epsilon", "alpha", "delta", "rho")
_SOLVER = ("rank", "converged", "duality_gap", "n_iter")
_LISTED_KERNELS = 20


def run_inspect(path: str, variance: bool, as_json: bool) -> None:
    model = load(path)
    facts = _facts(model)
    if variance:
        facts["variance_components"] = _variance_components(model)
    if as_json:
        show(json.dumps(facts, indent=2, default=lambda value: np.asarray(value).tolist()))
        return
    lines = [facts["estimator"]]
    if "classes" in facts:
        lines.append(f"Classes: {', '.join(map(str, facts['classes']))}")
    widths = (f"{name} ({counted(width, 'column')})" for name, width in facts["views"].items())
    lines += [f"Views: {', '.join(widths)}", *choices(model)]
    if variance:
        shares = (f"{name} {_short(own)}" for name, own in facts["variance_components"].items())
        lines.append(f"Shares of the variance: {', '.join(shares)}")
    kernels = facts["kernel_weights"]
    if kernels:
        used = sorted((name for name in kernels if kernels[name]), key=kernels.get, reverse=True)
        lines.append(f"Kernels: {len(used)} of {len(kernels)} in use, with these weights")
        lines += [f"  {kernels[name]:<9.3g} {name}" for name in used[:_LISTED_KERNELS]]
        if len(used) > _LISTED_KERNELS:
            lines.append("  ... (--json lists them all)")
    show("\n".join(lines))


def _variance_components(model: Estimator) -> dict[str, ArrayLike]:
    try:
        return model.variance_components_
    except AttributeError as error:
        raise ValueError(f"--variance cannot be given for this model: {error}") from None


def choices(model: Estimator) -> list[str]:
    """What the fit chose, in a few lines."""
    facts = _facts(model)
    lines = []
    shares = facts.get("view_weights", {})
    if len(shares) > 1:
        lines.append(f"View weights: {', '.join(f'{n} {w:.2f}' for n, w in shares.items())}")
    settings = [f"{name} = {_short(facts[name])}" for name in _SETTINGS if name in facts]
    if settings:
        lines.append(f"Chosen: {', '.join(settings)}")
    if "n_clusters" in facts:
        lines.append(f"Clusters: {facts['n_clusters']}")
    if "rank" in facts:
        lines.append(f"Low rank: an approximation on {facts['rank']:,} landmarks")
    if "n_batches" in facts:
        lines.append(f"Solver: learned from {counted(facts['n_batches'], 'call')} of partial_fit")
    elif "converged" in facts:
        lines.append(
            f"Solver: {'converged' if facts['converged'] else 'stopped early'}, relative duality "
            f"gap {facts['duality_gap']:.1e}, {counted(facts['n_support'], 'support row')}"
        )
    return lines


def _facts(model: Estimator) -> dict[str, Any]:
    layout = fitted_model(model).layout
    names = [layout.names[view] for view in layout.table_views()]
    widths = dict(zip(names, layout.table_widths(), strict=True))
    facts: dict[str, Any] = {"estimator": type(model).__name__, "views": widths}
    for name in ("classes", "n_clusters", "view_weights", *_SETTINGS, *_SOLVER):
        if getattr(model, f"{name}_", None) is not None:
            facts[name] = getattr(model, f"{name}_")
    if np.isnan(facts.get("duality_gap", 0)):  # partial_fit checks no optimum
        facts["n_batches"] = facts.pop("n_iter")
        del facts["duality_gap"], facts["converged"]
    if hasattr(model, "support_"):
        facts["n_support"] = len(model.support_)
    weights = np.atleast_2d(model.weights_).mean(axis=0).tolist()
    facts["kernel_weights"] = dict(zip(model.kernel_names_, weights, strict=True))
    return facts


def _short(value: ArrayLike | dict[str, float]) -> str:
    if isinstance(value, dict):
        return " / ".join(f"{_short(part)} ({name})" for name, part in value.items())
    values = np.ravel(value).tolist()
    return " / ".join(f"{one:.4g}" if isinstance(one, float) else str(one) for one in values)

import numpy as np
import pytest
from estimators import each, make
from sklearn.base import is_classifier, is_regressor
from synthetic import make_views

import kernelweave as kw


@pytest.mark.parametrize("kind", [kw.MKMEDClassifier, kw.EMKLClassifier, kw.KernelFusion])
def test_ids_as_classes_are_refused_before_any_kernel(kind):
    X, y = np.zeros((60_000, 2)), np.arange(60_000).astype(str)
    with pytest.raises(ValueError, match=r"60,000 classes.*10,000.*sample ID"):
        kind(max_memory="1KB").fit(X, y)


@pytest.mark.parametrize(("count", "refused"), [(10_000, False), (10_001, True)])
def test_the_limit_on_classes_from_both_sides(count, refused):
    model, y = kw.MKMEDClassifier(normalize="stop here"), np.arange(count)
    if refused:
        with pytest.raises(ValueError, match="10,001 classes"):
            model.fit(y[:, None], y)
    else:
        with pytest.warns(UserWarning, match="sample ID"), pytest.raises(ValueError, match="stop"):
            model.fit(y[:, None], y)


@each(lambda model: is_classifier(model) or is_regressor(model))
def test_survival_records_are_refused_by_name(name):
    X, y, views = make_views(30)
    records = np.array(list(zip(y, X[:, 0] ** 2, strict=True)), [("event", bool), ("time", float)])
    with pytest.raises(ValueError, match="structured array with the fields event, time"):
        make(name, views).fit(X, records)

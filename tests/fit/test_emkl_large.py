"""EMKL past the size of an exact fit."""

import _thread
import threading

import numpy as np
import pytest
from synthetic import make_views

import kernelweave as kw
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [kw.EMKLClassifier, kw.EMKLRegressor])
def test_only_an_automatic_switch_to_landmarks_is_reported(kind, monkeypatch):
    monkeypatch.setattr(sizes, "_MOST_EXACT_EMKL_CENTRES", 100)
    monkeypatch.setattr(sizes, "_AUTOMATIC_EMKL_RANK", 30)
    monkeypatch.setattr(sizes, "_LEAST_AUTOMATIC_EMKL_RANK", 10)
    X, y, views = make_views(120)
    with pytest.warns(UserWarning, match="120 rows.*30 landmarks") as caught:
        assert kind(views).fit(X, y).rank_ == 30
    assert [warning.filename for warning in caught] == [__file__]
    assert kind(views, rank=30).fit(X, y).rank_ == 30
    assert kind(views).fit(X[:100], y[:100]).rank_ is None


def test_landmarks_on_a_read_only_file_with_missing_views(tmp_path):
    X, y, views = make_views(1500)
    first, second = views.values()
    X[:300, first] = X[300:500, second] = np.nan
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    on_file, in_memory = (kw.EMKLClassifier(views, rank=80).fit(table, y) for table in (mapped, X))
    np.testing.assert_allclose(on_file.decision_function(mapped), in_memory.decision_function(X))
    assert on_file.score(X[:500], y[:500]) > 0.8


def test_ctrl_c_does_not_wait_for_a_factorisation():
    release, ended = threading.Event(), []

    def factorisation():
        _thread.interrupt_main()
        ended.append(release.wait(30))

    with pytest.raises(KeyboardInterrupt), Resources() as resources:
        resources.interruptibly(5000, factorisation)
    assert not ended
    release.set()

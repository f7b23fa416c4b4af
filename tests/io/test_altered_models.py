"""Model files that were altered, and saves that were interrupted."""

import random
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from alterations import HUGE, Parts, altered, result_of_using, zipped
from frozen_models import FOLDER

import kernelweave as kw
from kernelweave._io.model_file import ModelFileError


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    """The bytes of each frozen file and of its upgrade, with rows that its model can score."""
    path, files = tmp_path_factory.mktemp("upgraded") / "model.kw", []
    for old in sorted(FOLDER.glob("*.kw")):
        kw.save(kw.load(old), path)
        with np.load(old.with_suffix(".npz")) as recorded:
            files += [(file.read_bytes(), recorded["X"]) for file in (old, path)]
    return files


def test_an_altered_file_is_refused_or_predicts(sound_files, tmp_path):
    """tests/fuzz has the long run of these alterations."""
    results = Counter()
    for number in range(600):
        content, X = (rng := random.Random(number)).choice(sound_files)
        (tmp_path / "model.kw").write_bytes(altered(content, rng)[1])
        results[result_of_using(tmp_path / "model.kw", X)] += 1
    assert results["refused"] > 400
    assert results["predicted"] > 50
    assert results["rows refused"] < 20


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("fault", ["no weights", "NaN intercept", "negative sharpness"])
def test_a_model_that_could_not_predict_is_refused(fault, upgraded, tmp_path):
    kw.save(kw.load(FOLDER / "mkmed.kw"), path := tmp_path / "model.kw")
    parts = Parts((path if upgraded else FOLDER / "mkmed.kw").read_bytes())
    holders = {key: holder for holder, key in parts.places()}
    if fault == "no weights":
        del holders[key := "kernel_weights" if upgraded else "weights_"][key]
    elif fault == "NaN intercept":
        changed_array("intercept", lambda values: values * np.nan)(parts)
    else:
        holders[key := "sharpness" if upgraded else "_sharpness"][key] = -1.0
    path.write_bytes(zipped(parts.members()))
    with pytest.raises(ModelFileError, match=r"weights|intercept|sharpness"):
        kw.load(path)


def changed_array(name, change):
    def apply(parts):
        position = parts.first(name)["array"]
        parts.put(position, change(parts.array(position)))

    return apply


def narrower_rows(parts):
    position = parts.first("tables")[0]["array"]
    parts.put(position, parts.array(position)[:, :1])


def pointers_past_the_end(parts):
    position = parts.first("csr")[2]["array"]
    pointers = np.zeros_like(parts.array(position))
    pointers[1] = 10**9
    parts.put(position, pointers)


def setting(name, value):
    return lambda parts: next(iter(parts.manifest["model"].values())).update({name: value})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("every_formula", narrower_rows, "training rows"),
        ("every_formula", changed_array("fill", lambda fill: fill[:1]), "means"),
        ("emkl", changed_array("widths", np.transpose), "widths"),
        ("precomputed", changed_array("rows", lambda rows: rows + 24), "positions"),
        ("rbf_sparse", pointers_past_the_end, "pointers"),
        ("mkmed", lambda parts: parts.first("Member").update(channel=99), "channel"),
        ("written_cells", lambda parts: parts.first("Channel").update(view=0), "view"),
        ("mkmed", lambda parts: parts.first("Scheme").update(n_classes=HUGE), "classes"),
        ("mkmed", lambda parts: parts.first("Channel").update(scaling=None), "'scaling'"),
        ("frame", lambda parts: parts.first("random").__setitem__(2, 10**8), "random state"),
        ("mkmed", setting("views", {"tuple": {"range": [0, HUGE, 1]}}), "types"),
        ("mkmed", setting("views", {"dict": [{"range": [0, HUGE, 1]}]}), "too many"),
        ("mkmed", setting("views", {"subprocess.Popen": {"args": "true"}}), "types"),
        ("mkmed", setting("predict", 1), "may set"),
        ("fusion", setting("_sklearn_output_config", {"dict": []}), "may set"),
    ],
)
def test_parts_that_disagree_are_refused(name, change, message, tmp_path):
    change(parts := Parts((FOLDER / f"{name}.kw").read_bytes()))
    (tmp_path / "model.kw").write_bytes(zipped(parts.members()))
    with pytest.raises(ModelFileError, match=message):
        kw.load(tmp_path / "model.kw")


def test_a_format_1_file_keeps_attributes_that_the_user_added(tmp_path):
    setting("note", "first try")(parts := Parts((FOLDER / "mkmed.kw").read_bytes()))
    (tmp_path / "model.kw").write_bytes(zipped(parts.members()))
    assert kw.load(tmp_path / "model.kw").note == "first try"


def test_a_field_from_a_later_release_asks_for_an_upgrade(tmp_path):
    parts = Parts((FOLDER / "mkmed.kw").read_bytes())
    parts.first("Channel")["later"], parts.manifest["kernelweave"] = 1, "99.0"
    (tmp_path / "model.kw").write_bytes(zipped(parts.members()))
    with pytest.raises(ModelFileError, match=r"99\.0 wrote it.*'later'.*upgrade"):
        kw.load(tmp_path / "model.kw")


def test_settings_come_back_fit_for_another_fit(binary, tmp_path):
    X, y, _ = binary
    views = {"a": pd.Series([0, 1]), "b": range(2, 7)}
    model = kw.MKMEDClassifier(views, kernels="rbf", weights=pd.Series([1, 2]), c=np.longdouble(4))
    kw.save(model.fit(X, y), tmp_path / "model.kw")
    again = kw.load(tmp_path / "model.kw").fit(X, y)
    np.testing.assert_allclose(again.decision_function(X), model.decision_function(X))


def test_what_could_not_be_loaded_is_not_saved(binary, tmp_path):
    model = kw.MKMEDClassifier(random_state=np.random.RandomState(np.random.PCG64(0)))
    with pytest.raises(ValueError, match="RandomState"):
        kw.save(model.fit(*binary[:2]), tmp_path / "model.kw")
    assert not list(tmp_path.iterdir())


# Past this limit on a file's size a write fails, as on a full disk, or else kills the process.
INTERRUPTED_SAVES = """
import resource, signal, sys
import kernelweave as kw
model = kw.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
try:
    kw.save(model, sys.argv[2])
except OSError as error:
    print(error.filename, flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
kw.save(model, sys.argv[2])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_full_disk_and_a_kill_in_mid_save_leave_the_earlier_file(tmp_path):
    (path := tmp_path / "model.kw").write_bytes(earlier := (FOLDER / "svr.kw").read_bytes())
    path.chmod(0o600)
    command = [sys.executable, "-c", INTERRUPTED_SAVES, FOLDER / "every_scaling.kw", path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.returncode) == (f"{path}\n", -signal.SIGXFSZ)
    assert path.read_bytes() == earlier
    (draft,) = tmp_path.glob(".model.kw.*.tmp")  # of the kill; the failed write removed its own
    assert (draft.stat().st_size, draft.stat().st_mode & 0o777) == (9000, 0o600)

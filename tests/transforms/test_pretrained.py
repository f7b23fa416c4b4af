"""Pretrained text embeddings, with a real small model."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernelweave as kw
from kernelweave._estimators.base import fitted_model
from kernelweave._transforms import pretrained
from kernelweave.transforms import Text

pytestmark = pytest.mark.skipif(
    not find_spec("sentence_transformers"), reason="needs the extra text"
)
NAME = "sentence-transformers/all-MiniLM-L6-v2"
ANIMALS = ["dog", "cat", "horse", "cow", "sheep", "goat", "tiger", "lion", "wolf", "bear"]
VEHICLES = ["car", "truck", "bus", "train", "bicycle", "boat", "plane", "van", "tram", "ship"]
FRAME, Y = pd.DataFrame({"word": ANIMALS + VEHICLES}), np.repeat([0, 1], 10)


def embedding(model=NAME):
    return kw.MKMEDClassifier({"word": "word"}, kernels="rbf", transforms={"word": Text(model)})


def test_embeddings_know_words_that_training_lacked_and_load_fetches_nothing(tmp_path, monkeypatch):
    new = pd.DataFrame({"word": ["elephant", "giraffe", "helicopter", "motorbike"]})
    kw.save(model := embedding().fit(FRAME, Y), tmp_path / "model.kw")
    assert list(model.predict(new)) == [0, 0, 1, 1]
    with monkeypatch.context() as patch:
        patch.delattr(pretrained, "_loaded")
        patch.delattr(pretrained, "_hub_file")
        again = kw.load(tmp_path / "model.kw")
    stored = fitted_model(again).transforms.steps[0].encoders[0].pretrained
    assert (stored.name, len(stored.revision), stored.width) == (NAME, 40, 384)
    assert_allclose(again.decision_function(new), model.decision_function(new))


def test_an_evaluation_encodes_each_text_once(monkeypatch):
    encoder, seen = pretrained._loaded(NAME, pretrained._latest_revision(NAME))._model, []
    encode = encoder.encode
    monkeypatch.setattr(
        encoder, "encode", lambda texts, **more: seen.extend(texts) or encode(texts, **more)
    )
    kw.evaluate(embedding(), "a " + FRAME, Y, folds=3)
    assert sorted(filter(None, seen)) == sorted("a " + FRAME["word"])


def test_a_model_that_needs_its_own_code_is_refused(tmp_path):
    (tmp_path / "modules.json").write_text(json.dumps([{"type": "custom.Module", "path": ""}]))
    with pytest.raises(ValueError, match="its own code"):
        embedding(tmp_path).fit(FRAME, Y)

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


def loaded():
    return pretrained._loaded(*pretrained._on_hub(NAME), None, "cpu")._model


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
    encoder, seen = loaded(), []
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


def test_all_of_a_long_text_counts():
    encode = pretrained.Pretrained.named(NAME)
    start = "The weather was mild. " * 70
    dogs, ships = encode(np.array([start + "A dog barked. " * 70, start + "A ship sank. " * 70]))
    dog, ship = encode(np.array(["A dog barked.", "A ship sank."]))
    assert (dogs - ships) @ (dog - ship) > 0.2


def test_another_model_in_the_folder_is_refused(tmp_path):
    loaded().save(str(tmp_path))
    model = embedding(tmp_path).fit(FRAME, Y)
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(bytes(4))
    with pytest.raises(ValueError, match="has changed since the fit"):
        model.predict(FRAME)


def test_a_name_without_an_owner_is_also_looked_for_as_it_stands(monkeypatch, tmp_path):
    def hub_file(name, file, revision):
        if name != "bert-base-uncased":
            raise ValueError("not found")
        return tmp_path / "abc" / file

    monkeypatch.setattr(pretrained, "_hub_file", hub_file)
    assert pretrained._on_hub.__wrapped__("bert-base-uncased") == ("bert-base-uncased", "abc")


def test_the_encoder_runs_on_the_estimators_device(monkeypatch):
    devices, load = [], pretrained._loaded
    monkeypatch.setattr(pretrained, "_loaded", lambda *key: devices.append(key[-1]) or load(*key))
    embedding().set_params(device="cpu").fit(FRAME, Y).predict(FRAME)
    assert set(devices) == {"cpu"}

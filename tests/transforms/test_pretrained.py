"""Pretrained embeddings of text and of images, with real small models."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_sample_images

import kernelweave as kw
from kernelweave._estimators.base import fitted_model
from kernelweave._transforms import pretrained, vision
from kernelweave.transforms import Image, Text

pytestmark = pytest.mark.skipif(
    not find_spec("sentence_transformers"), reason="needs the extra text"
)
NAME = "sentence-transformers/all-MiniLM-L6-v2"
VISION = "facebook/dinov2-small"
ANIMALS = ["dog", "cat", "horse", "cow", "sheep", "goat", "tiger", "lion", "wolf", "bear"]
VEHICLES = ["car", "truck", "bus", "train", "bicycle", "boat", "plane", "van", "tram", "ship"]
FRAME, Y = pd.DataFrame({"word": ANIMALS + VEHICLES}), np.repeat([0, 1], 10)


def loaded():
    return pretrained._loaded(*pretrained.Pretrained.on_hub(NAME), None, "cpu")._model


def embedding(model=NAME):
    return kw.MKMEDClassifier({"word": "word"}, kernels="rbf", transforms={"word": Text(model)})


def test_embeddings_know_words_that_training_lacked_and_load_fetches_nothing(tmp_path, monkeypatch):
    new = pd.DataFrame({"word": ["elephant", "giraffe", "helicopter", "motorbike"]})
    kw.save(model := embedding().fit(FRAME, Y), tmp_path / "model.kw")
    assert list(model.predict(new)) == [0, 0, 1, 1]
    with monkeypatch.context() as patch:
        patch.delattr(pretrained, "_loaded")
        patch.setattr(pretrained.Pretrained, "_hub_file", None)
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


def test_an_image_model_is_pinned_and_encodes_each_image_once(tmp_path, monkeypatch):
    temple, flower = (image[::4, ::4] for image in load_sample_images().images)
    X = pd.DataFrame({"photo": [temple, flower] * 5})
    model = kw.EMKLClassifier(transforms=Image(VISION), calibrate=False).fit(X, [0, 1] * 5)
    kw.save(model, tmp_path / "model.kw")
    stored = fitted_model(kw.load(tmp_path / "model.kw")).transforms.steps[0].encoders[0].pretrained
    assert (stored.name, len(stored.revision), stored.width) == (VISION, 40, 384)

    seen = []
    shrunk = vision._shrunk
    monkeypatch.setattr(vision, "_shrunk", lambda image: seen.append(1) or shrunk(image))
    upside_down_in_grey = flower[::-1, :, 0]
    rows = Image(VISION).fit_transform([temple, flower, upside_down_in_grey])[:, -384:]
    assert len(seen) == 1
    assert rows[2] @ rows[1] > rows[2] @ rows[0] + 0.3


def test_weights_that_an_image_model_lacks_are_not_drawn_at_random(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 16}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    images = [np.eye(5)]
    first = Image(tmp_path).fit_transform(images)
    (tmp_path / "notes.txt").write_text("Any change loads the model anew.")
    assert_allclose(Image(tmp_path).fit_transform(images), first)
    for setting, value, words in [("num_hidden_layers", 2, "lacks"), ("auto_map", {}, "own code")]:
        setattr(config, setting, value)
        config.save_pretrained(tmp_path)
        with pytest.raises(ValueError, match=words):
            Image(tmp_path).fit(images)


def test_a_name_without_an_owner_is_also_looked_for_as_it_stands(monkeypatch, tmp_path):
    def hub_file(name, file, revision):
        if name != "bert-base-uncased":
            raise ValueError("not found")
        return tmp_path / "abc" / file

    monkeypatch.setattr(pretrained.Pretrained, "_hub_file", hub_file)
    assert pretrained.Pretrained.on_hub("bert-base-uncased") == ("bert-base-uncased", "abc")


def test_the_encoder_runs_on_the_estimators_device(monkeypatch):
    devices, load = [], pretrained._loaded
    monkeypatch.setattr(pretrained, "_loaded", lambda *key: devices.append(key[-1]) or load(*key))
    embedding().set_params(device="cpu").fit(FRAME, Y).predict(FRAME)
    assert set(devices) == {"cpu"}

"""Columns of images, with no pretrained model."""

import io
import struct
import zlib

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from commands import QUICK, refusal, run, table_of
from numpy.testing import assert_allclose, assert_array_equal

import kernelweave as kw
from kernelweave._transforms import descriptors
from kernelweave.transforms import Image

RGB = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
GREY = RGB[:, :, 0]


def features(*images):
    return Image().fit_transform(list(images))


def encoded(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def stripes(n_rows, seed):
    """Images of many sizes and colours, whose stripes stand or lie by their class."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    images = []
    for label in y:
        waves = np.sin(np.indices(rng.integers(12, 30, 2))[label] + rng.uniform(0, 7))
        images.append(((1 + waves[:, :, None]) * rng.uniform(30, 127, 3)).astype(np.uint8))
    return pd.DataFrame({"photo": images, "noise": rng.normal(size=n_rows)}), y


def test_every_form_of_an_image_gives_the_same_numbers(tmp_path):
    image = PIL.Image.fromarray(RGB)
    image.save(path := tmp_path / "no extension", "TIFF")
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(image.rotate(90, expand=True), exif=exif)
    forms = [image, path, str(path), encoded(image), {"bytes": encoded(image)}, sideways]
    forms += [PIL.Image.open(io.BytesIO(sideways)), image.convert("RGBA"), RGB.transpose(2, 0, 1)]
    for form in [*forms, RGB / 255, RGB * 1.0, RGB.tolist(), RGB.astype(np.uint16) * 257]:
        assert_array_equal(features(form), features(RGB))
    palette = image.quantize(16)
    assert_array_equal(features(encoded(palette)), features(palette.convert("RGB")))


def test_deep_images_keep_their_contrast_and_their_relative_brightness():
    twelve_bits = np.rint(GREY * (4095 / 255)).astype(np.uint16)
    forms = encoded(PIL.Image.fromarray(twelve_bits)), PIL.Image.fromarray(GREY).convert("F")
    for form in (*forms, GREY / 127.5 - 1, GREY / 255 + 300):
        assert_array_equal(features(form), features(GREY))
    # One range holds for the whole column, although only one image goes past 1.
    dim, bright = features(np.full((4, 4), 0.9), np.full((4, 4), 1.8))[:, 0]
    assert_allclose(bright, 2 * dim, rtol=0.01)
    with pytest.warns(UserWarning, match="far outside the range"):
        Image().fit([GREY / 255]).transform([GREY * 1.0])


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_shows_on_a_transparent_ground_and_what_is_hidden_does_not(ink):
    alpha = np.where(GREY > 128, 255, 0).astype(np.uint8)
    drawing = np.dstack([np.full_like(RGB, ink), alpha])
    hiding = np.dstack([np.where(alpha[:, :, None], np.uint8(ink), RGB), alpha])
    assert_array_equal(features(drawing), features(hiding))
    assert_array_equal(features(drawing), features(np.where(alpha, ink, 128).astype(np.uint8)))


def test_the_histograms_have_the_direction_of_a_ramp_and_the_colour_of_a_plain_image():
    ramp = np.tile(4 * np.arange(64, dtype=np.uint8), (64, 1))
    transformer = Image().fit([ramp])
    names = pd.Series(transformer.get_feature_names_out())
    rows = transformer.transform([ramp, ramp.T, np.full((3, 5, 3), (255, 0, 0), np.uint8)]) ** 2
    coarse = rows[:, names.str.contains("gradients")][:, : 12 * 16].reshape(3, 12, 16)
    assert_allclose(2 * coarse.sum(axis=2), [np.eye(12)[0], np.eye(12)[3], np.zeros(12)], atol=1e-6)
    assert_allclose(rows[2, names.str.contains("colours")], np.eye(64)[48], atol=1e-6)


def huge_png():
    """The header of an image of 10,000 by 10,000, which has no pixels to decode."""
    content = encoded(PIL.Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", 10_000, 10_000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "is no file"),
        (b"a letter", "is no image"),
        (encoded(PIL.Image.fromarray(RGB))[:300], "cannot be decoded"),
        (huge_png(), "more than 64,000,000 pixels"),
        (
            encoded(
                PIL.Image.new("L", (2, 2)),
                "TIFF",
                append_images=[PIL.Image.new("L", (2, 2))],
                save_all=True,
            ),
            "several frames",
        ),
    ],
    ids=["absent", "text", "cut", "huge", "stack"],
)
def test_a_faulty_file_is_named(content, words, tmp_path):
    path = tmp_path / "faulty.png"
    if content:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=words) as raised:
        features(RGB, path)
    assert str(path) in str(raised.value)


@pytest.mark.parametrize("transforms", [Image(), {"x": Image()}], ids=["every view", "one"])
def test_numbers_are_not_passed_off_as_images(transforms):
    X = np.eye(10)
    for table in (X, pd.DataFrame(X).add_prefix("p")):
        with pytest.raises(ValueError, match=r"no images|holds 1.0, which is no path"):
            kw.EMKLClassifier({"x": slice(None)}, transforms=transforms).fit(table, [0, 1] * 5)


def test_descriptors_have_kernels_of_their_own_and_parts_in_explain(tmp_path):
    X, y = stripes(40, seed=0)
    X.loc[[12, 13], "photo"] = None
    model = kw.MKMEDClassifier(transforms={"photo": Image()}, c=4).fit(X[10:], y[10:])
    weights = pd.Series(model.weights_, model.kernel_names_)
    assert weights.filter(like="of gradients").sum() > 5 * weights.filter(like="of colours").sum()
    kw.save(model, tmp_path / "model.kw")
    model = kw.load(tmp_path / "model.kw")
    assert model.score(X[:10], y[:10]) == 1
    parts = kw.inspection.explain(model, X[:10])
    assert set(parts) == {"noise", "photo (pixels)", "photo (gradients)", "photo (colours)"}
    assert np.ptp(parts.sum(axis=1) - model.decision_function(X[:10])) < 1e-5


def test_an_evaluation_describes_each_image_once(monkeypatch):
    X, y = stripes(20, seed=1)
    seen = []
    describe = descriptors.describe
    monkeypatch.setattr(descriptors, "describe", lambda image: seen.append(1) or describe(image))
    model = kw.MKMEDClassifier(transforms=Image(), kernels="rbf", c=4, n_jobs=1)
    kw.evaluate(model, X, y, folds=2)
    assert len(seen) == len(X)


def test_paths_that_are_left_out_are_told_how_to_be_read(tmp_path):
    X = pd.DataFrame({"size": np.random.default_rng(0).normal(size=30)})
    X["photo"] = [f"img{k:02}.png" for k in range(30)]
    y = X["size"] > 0
    with pytest.warns(UserWarning, match=r"that 'photo' names, give it the transform Image\(\)"):
        kw.MKMEDClassifier(kernels="rbf", c=4).fit(X, y)
    X.assign(sample=[f"S{k}" for k in range(30)]).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.warns(UserWarning, match="that 'photo' names, use --images instead"):
        kw.read_data(tmp_path / "rows.csv", raw=True)


def test_paths_in_a_file_start_at_its_folder(tmp_path, monkeypatch):
    X, y = stripes(30, seed=2)
    (tmp_path / "study").mkdir()
    paths = [f"img{k:02}.png" for k in range(30)]
    for path, image in zip(paths, X["photo"], strict=True):
        PIL.Image.fromarray(image).save(tmp_path / "study" / path)
    table = X.assign(photo=paths, label=np.where(y, "standing", "lying"))
    table.loc[9, "photo"] = None
    monkeypatch.chdir(tmp_path)
    table[6:].to_csv("study/train.csv", index=False)
    table[:6].to_csv("study/new.csv", index=False)
    table.dropna().to_csv("ids.csv", index=False)
    assert "--images 'photo' would read" in str(kw.read_data("ids.csv", raw=True))
    run("fit", "study/train.csv", "--images", "photo", *QUICK, "-o", "model.kw")
    (tmp_path / "study").rename("moved")
    predicted = table_of(run("predict", "model.kw", "moved/new.csv").stdout)
    assert predicted["prediction"].tolist() == table["label"][:6].tolist()
    (tmp_path / "moved" / paths[2]).unlink()
    assert "line 4, column 'photo', holds 'img02.png'" in refusal(
        "predict", "model.kw", "moved/new.csv"
    )

"""Embeddings of images by a model of the library transformers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from kernelweave._arrays import Array, spans
from kernelweave._checks import listing
from kernelweave._data.pictures import Shown, pillow
from kernelweave._transforms.checkpoint import Checkpoint
from kernelweave._transforms.memo import Memo

if TYPE_CHECKING:
    from PIL.Image import Image

_BATCH = 8
_LONGEST_SIDE = 1024
_MOST_ASPECT = 3  # a model enlarges the short side, which would make a thin strip huge


@dataclass
class PretrainedVision(Checkpoint[Shown]):
    """An image model."""

    reads = "image"
    extra = "vision"

    def _embed(self, items: list[Shown], digest: str | None, device: str) -> Array:
        return _loaded(self.name, self.revision, digest, device).embed(items)


class _Encoder:
    """A loaded model, with its own resizing and scaling of images."""

    def __init__(self, name: str, revision: str | None, device: str) -> None:
        self._torch = PretrainedVision.library("torch")
        library = PretrainedVision.library("transformers")
        options = {"revision": revision, "trust_remote_code": False}
        with _quiet():
            try:
                self._processor = library.AutoImageProcessor.from_pretrained(name, **options)
                model, loading = library.AutoModel.from_pretrained(
                    name, output_loading_info=True, **options
                )
            except (OSError, ValueError) as error:
                raise ValueError(f"Cannot load {name!r} as an image model: {error}") from None
        # The library fills weights that a checkpoint lacks at random, as it does a ViT's pooler.
        absent = sorted(loading["missing_keys"])
        if any("pooler" not in key and "num_batches" not in key for key in absent):
            raise ValueError(f"The image model {name!r} lacks the weights {listing(absent)}.")
        self._has_pooler = not any("pooler" in key for key in absent)
        self._model = getattr(model, "vision_model", model).float().to(device).eval()
        self._device = device
        self.embed = Memo(self._encode, key=Shown.key)

    def _encode(self, images: list[Shown]) -> Iterator[Array]:
        for batch in spans(len(images), _BATCH):
            shrunk = [_shrunk(image.decoded()) for image in images[batch]]
            pixels = self._processor(images=shrunk, return_tensors="pt")["pixel_values"]
            with self._torch.inference_mode():
                output = self._model(pixel_values=pixels.to(self._device))
                pooled = output.get("pooler_output") if self._has_pooler else None
                if pooled is None:
                    pooled = output["last_hidden_state"].mean(dim=1)
                rows = self._torch.nn.functional.normalize(pooled.flatten(1)).cpu().numpy()
            yield from rows


def _shrunk(image: "Image") -> "Image":
    """The image, no larger than any model needs, and squeezed if it is a strip."""
    factor = min(_LONGEST_SIDE / max(image.size), 1)
    width, height = (max(round(side * factor), 1) for side in image.size)
    width = max(width, height // _MOST_ASPECT)
    height = max(height, width // _MOST_ASPECT)
    return image.resize((width, height), pillow().Resampling.BICUBIC)


@contextmanager
def _quiet() -> Iterator[None]:
    """Without the library's report on the weights, which we judge ourselves."""
    logging = PretrainedVision.library("transformers.utils.logging")
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


@lru_cache(maxsize=2)
def _loaded(name: str, revision: str | None, digest: str | None, device: str) -> _Encoder:
    file = PretrainedVision.file(name, "config.json", revision)
    if file and "auto_map" in json.loads(file.read_bytes()):
        raise PretrainedVision.own_code_refusal(name)
    return _Encoder(name, revision, device)

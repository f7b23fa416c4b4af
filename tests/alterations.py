"""Seeded damage to model files, mostly with a right checksum, to reach what lies behind it."""

import copy
import hashlib
import io
import json
import re
import struct
import warnings
import zipfile

import numpy as np
from frozen_models import as_input, outputs, unless_refused

import kernelweave as kw
from kernelweave._estimators.base import fitted_model
from kernelweave._io.value_codec import CLASSES
from kernelweave.inspection import coefficients, explain

HUGE = 10**12
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 64, 2**31, HUGE, -HUGE, 10**30, 0.5, 1e308, "", "x", [], {}),
    *([[]], [0], [HUGE], {"float": "nan"}, {"float": "inf"}, {"array": 0}, {"array": HUGE}),
    *({"slice": [0, HUGE, None]}, {"slice": [0, 5, 0]}, {"os.system": ["true"]}),
    *({tag: {"range": [0, HUGE, 1]}} for tag in ("tuple", "objects", "index", "dict", "slice")),
    *({tag: [{"range": [0, HUGE, 1]}] * 2} for tag in ("objects", "index", "dict", "series")),
    {"csr": [{"array": 0}] * 3 + [{"range": [0, HUGE, 1]}]},
]
ODD_NAMES = ["__class__", "__dict__", "predict", "_measure", "_sklearn_output_config", "extra"]
ODD_TYPES = ["|O", "|b1", "|i1", "<u8", "<i4", ">f8", "<f2", "<f4", "<c16", "<U1", "|V0", "<M8[s]"]


class Parts:
    """A model file taken apart: the JSON, and the bytes of each array."""

    def __init__(self, content):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            self.manifest = json.loads(archive.read("model.json"))
            self.blobs = [archive.read(f"{k}.npy") for k in range(len(archive.namelist()) - 2)]

    def array(self, position):
        return np.load(io.BytesIO(self.blobs[position]))

    def put(self, position, array):
        buffer = io.BytesIO()
        np.save(buffer, np.array(array, order="C"))
        self.blobs[position] = buffer.getvalue()

    def places(self):
        """The container and key of every value in the JSON."""
        found = []
        pending = [self.manifest]
        for own in pending:
            for key in own if isinstance(own, dict) else range(len(own)):
                found.append((own, key))
                if isinstance(own[key], dict | list):
                    pending.append(own[key])
        return found

    def first(self, name):
        return next(own[key] for own, key in self.places() if key == name)

    def members(self):
        members = [("model.json", json.dumps(self.manifest).encode())]
        members += [(f"{k}.npy", blob) for k, blob in enumerate(self.blobs)]
        digest = hashlib.sha256(b"".join(content for _, content in members)).hexdigest()
        return [*members, ("sha256", digest.encode())]


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members:
            archive.NameToInfo.pop(name, None)  # or a repeated name would bring a warning
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def odd_value(parts, rng):
    own, key = rng.choice(parts.places())
    own[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def near_value(parts, rng):
    numbers = [(own, key) for own, key in parts.places() if isinstance(own[key], int | float)]
    own, key = rng.choice(numbers)
    value = own[key]
    own[key] = not value if isinstance(value, bool) else value + rng.choice([-2, -1, 1, 99, HUGE])


def moved_value(parts, rng):
    (own, key), (other, source) = rng.sample(parts.places(), 2)
    own[key] = copy.deepcopy(other[source])


def dropped_or_repeated_value(parts, rng):
    own, key = rng.choice(parts.places())
    if isinstance(own, list) and rng.random() < 0.5:
        own.append(own[key])
    else:
        del own[key]


def renamed_key(parts, rng):
    own, key = rng.choice([place for place in parts.places() if isinstance(place[0], dict)])
    own[rng.choice(sorted(CLASSES) if key in CLASSES else ODD_NAMES)] = own.pop(key)


def array_shape(parts, rng):
    position = rng.randrange(len(parts.blobs))
    array = np.atleast_1d(parts.array(position))
    wider = np.concatenate([array] * 9, axis=-1)
    shapes = [array[:-1], array[..., :-1], array[:1], array[..., :1], array[:0], array.T, wider]
    parts.put(position, rng.choice([*shapes, array.ravel(), array[None]]))


def array_shapes_together(parts, rng):
    """One axis of every array that has it, so that the arrays still agree among themselves."""
    arrays = [parts.array(position) for position in range(len(parts.blobs))]
    size = rng.choice([size for array in arrays for size in array.shape])
    for position, array in enumerate(arrays):
        parts.put(position, array[tuple(slice(1 if own == size else None) for own in array.shape)])


def array_values(parts, rng):
    by_kind = {}
    for position in range(len(parts.blobs)):
        by_kind.setdefault(parts.array(position).dtype.kind, []).append(position)
    kind = rng.choice(sorted(by_kind.keys() & set("bif")))
    position = rng.choice(by_kind[kind])
    array = parts.array(position)
    odd = {"b": [0, 1], "i": [0, -1, 99, 2**31 - 1], "f": [0, -1, np.nan, np.inf, 1e38]}[kind]
    if rng.random() < 0.3:  # row pointers that end in 0 get past SciPy's own check
        array[...] = 0
    if array.size:
        array.flat[rng.choice([slice(None), -1, rng.randrange(array.size)])] = rng.choice(odd)
    parts.put(position, array)


def array_header(parts, rng):
    position = rng.randrange(len(parts.blobs))
    array = parts.array(position)
    header = np.lib.format.header_data_from_array_1_0(array)
    changes = [{"descr": kind} for kind in ODD_TYPES] + [{"fortran_order": True}]
    changes += [{"shape": shape} for shape in [(), (-1,), (HUGE,), (HUGE, 0), (HUGE, HUGE)]]
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, header | rng.choice(changes))
    parts.blobs[position] = buffer.getvalue() + rng.choice([array.tobytes()] * 3 + [b""])


def format_number(parts, rng):
    parts.manifest["format"] = rng.choice([1, 2, 3, HUGE, 0, 1.5, "1", None])


def members(content, rng):
    listed = Parts(content).members()
    name, blob = listed.pop(rng.randrange(len(listed)))
    instead = [[], [(name, blob)] * 2, [(f"../{name}", blob)], [(name, b"")]]
    instead.append([(name, bytes(5 * 10**6))])
    return zipped(listed + rng.choice(instead), zipfile.ZIP_DEFLATED)


def declared_size(content, rng):
    """A member's packed or unpacked size, or its offset, in the zip's directory."""
    entry = b"PK\1\2"
    start = content.index(entry, rng.randint(content.index(entry), content.rindex(entry)))
    altered = bytearray(content)
    size = rng.choice([0, 1, 10**6, 2**31, 2**32 - 2, 2**32 - 1])
    struct.pack_into("<I", altered, start + rng.choice([20, 24, 42]), size)
    return bytes(altered)


def cut_short(content, rng):
    return content[: rng.randrange(len(content))]


def flipped_bytes(content, rng):
    altered = bytearray(content)
    for _ in range(rng.choice([1, 1, 3, 20])):
        altered[rng.randrange(len(altered))] ^= rng.randrange(1, 256)
    return bytes(altered)


IN_JSON = [odd_value, near_value, moved_value, dropped_or_repeated_value, renamed_key]
IN_ARRAYS = [array_shape, array_shapes_together, array_values, array_header]
IN_BYTES = [members, declared_size, cut_short, flipped_bytes]


def altered(content, rng):
    """The name of an alteration, and the file after it."""
    change = rng.choice([*IN_JSON * 2, *IN_ARRAYS * 2, *IN_BYTES, format_number])
    if change in IN_BYTES:
        return change.__name__, change(content, rng)
    parts = Parts(content)
    change(parts, rng)
    return change.__name__, zipped(parts.members())


# An altered number can make a sound model of other data, which then refuses these rows.
_ABOUT_THE_ROWS = (
    "far larger scale|is expecting|has a negative value|holds NaN|is missing|Cannot read a"
    "|needs the columns|support a coverage|no finite value for the pair"
)


def explanations(model, X):
    """The parts of the first score, and the slopes, where the model has them."""
    found = {}
    with warnings.catch_warnings(), unless_refused("no features|no scores|Only a linear model"):
        warnings.filterwarnings("ignore", "Views that every training row had")
        target = next(iter(fitted_model(model).outcome.contrasts()), None)
        found["explain"] = explain(model, as_input(model, X)[:2], target=target).to_numpy()
        found["coefficients"] = coefficients(model).to_numpy()
    return found


def result_of_using(path, X):
    """What becomes of a file when it is loaded and predicts. Any other error is a fault."""
    try:
        model = kw.load(path)
    except kw.ModelFileError:
        return "refused"
    try:
        found = outputs(model, X) | explanations(model, X)
    except ValueError as error:
        if re.search(_ABOUT_THE_ROWS, str(error)):
            return "rows refused"
        raise
    assert all(np.isfinite(values).all() for values in found.values() if values.dtype.kind == "f")
    return "predicted"

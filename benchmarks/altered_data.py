"""Read altered data files of every format. Each must be read or get our own error, within 1 GB and
20 seconds."""

import argparse
import gzip
import io
import random
import re
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from capped import report
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

import kernelweave as kw
from kernelweave._readers.formats.files import InputError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from alterations import cut_short, flipped_bytes, zipped
from commands import make_tables

KEPT = Path(__file__).parents[1] / "tests" / "readers" / "files"
PIECES = [b"", b",", b";", b"\t", b" ", b'"', b"\n", b"\r", b"\n\n", b":", b"#", b"-", b".", b"0"]
PIECES += [b"NA", b"1e999", b"1,5", b"id", b"label", b"Total", b"9" * 30, b"999999", "²é".encode()]


def originals(folder):
    """Each file's content, and the options that read it."""
    rna, protein, labels = make_tables(12)
    table = rna.assign(sex=["f", "m"] * 6, label=labels)
    codes, thin = pd.factorize(labels)[0], sparse.csc_array(protein.to_numpy())
    table.to_csv(folder / "table.csv")
    table.to_csv(folder / "german.csv", sep=";", decimal=",", quoting=2)
    table.head(3).to_csv(folder / "short.txt", sep=" ")
    rna.to_csv(folder / "bare.tsv", sep="\t", header=False, index=False)
    rna.T.to_csv(folder / "turned.csv")
    (rna @ rna.T).to_csv(folder / "kernel.csv")
    labels.to_csv(folder / "labels.csv")
    (folder / "packed.csv.gz").write_bytes(gzip.compress(table.to_csv().encode(), mtime=0))
    table.to_excel(folder / "book.xlsx")
    table.to_parquet(folder / "table.parquet")
    dump_svmlight_file(rna.to_numpy(), codes, str(folder / "rows.libsvm"))
    np.save(folder / "view.npy", rna.to_numpy())
    np.savez(folder / "views.npz", view_a=rna, features_a=list(rna), y=codes, class_names=[*"abc"])
    sparse.save_npz(folder / "sparse.npz", thin, compressed=False)
    savemat(folder / "views.mat", {"X": np.array([rna.to_numpy(), thin], object), "y": codes})
    savemat(
        folder / "packed.mat", {"a": rna.to_numpy(), "b": thin, "y": codes}, do_compression=True
    )
    paths = sorted([*folder.iterdir(), *KEPT.iterdir()], key=lambda path: path.name)
    options = {name: {"labels": folder / "labels.csv"} for name in ("turned", "kernel")}
    return {path.name: (path.read_bytes(), options.get(path.stem, {})) for path in paths}


def edited_text(content, rng):
    """Cells and separators replaced, or lines dropped, repeated and moved."""
    for _ in range(rng.choice([1, 2, 5, 20])):
        by_line = rng.random() < 0.3
        pieces = content.splitlines(True) if by_line else re.split(rb"([^\w.])", content)
        if not pieces:
            break
        k = rng.choice([0, rng.randrange(len(pieces)), len(pieces) - 1, rng.randrange(len(pieces))])
        pieces[k : k + rng.choice([0, 1, 1, 3])] = [rng.choice(rng.choice([PIECES, pieces]))]
        content = b"".join(pieces)
    return content


def edited_member(content, rng):
    """Within a zip, whose checksums would otherwise stop every change."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([name for name in members if "Props" not in name and "theme" not in name])
    change = edited_text if name.endswith("xml") else rng.choice([edited_text, flipped_bytes])
    members[name] = change(members[name], rng)
    return zipped(members.items())


def altered(name, content, rng):
    changes = [cut_short, flipped_bytes, flipped_bytes]
    if name.endswith((".xlsx", ".npz")):
        changes += [edited_member] * 9
    elif name.endswith((".csv", ".tsv", ".txt", ".libsvm")):
        changes += [edited_text] * 20
    return rng.choice(changes)(content, rng)


def main(numbers, only, scratch):
    warnings.simplefilter("ignore")
    (scratch / "clean").mkdir()
    files = {n: own for n, own in originals(scratch / "clean").items() if re.search(only, n)}
    earlier = {n: kw.read_data(write(scratch / n, own[0]), **own[1]) for n, own in files.items()}

    def trial(number):
        rng = random.Random(number)
        content, options = files[name := rng.choice(list(files))]
        path = write(scratch / name, altered(name, content, rng))
        try:
            data = kw.read_data(path, like=rng.choice([None, None, earlier[name]]), **options)
        except InputError:
            return "refused"
        assert str(data).startswith(f"{data.X.shape[0]:,} sample")
        return "read"

    return report(trial, numbers)


def write(path, content):
    path.write_bytes(content)
    return path


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--files", type=int, default=10_000)
    options.add_argument("--first", type=int, default=0, help="the seed of the first file")
    options.add_argument("--only", default="", help="a pattern for the files' names, such as csv")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(range(given.first, given.first + given.files), given.only, Path(folder)) > 0)

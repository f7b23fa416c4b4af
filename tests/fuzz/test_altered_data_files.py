"""An altered data file, of any format, is read or refused with our own error."""

import gzip
import io
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trials
from alterations import cut_short, flipped_bytes, zipped
from commands import make_tables
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

import kernelweave as kw

KEPT = Path(__file__).parents[1] / "readers" / "files"
PIECES = [b"", b",", b";", b"\t", b" ", b'"', b"\n", b"\r", b"\n\n", b":", b"#", b"-", b".", b"0"]
PIECES += [b"NA", b"1e999", b"1,5", b"id", b"label", b"Total", b"9" * 30, b"999999", "²é".encode()]


def sound_files(folder):
    """The paths of small files in every format, most of which are written here."""
    folder.mkdir()
    rna, protein, labels = make_tables(12)
    table = rna.assign(sex=["f", "m"] * 6, label=labels)
    codes, _ = pd.factorize(labels)
    thin = sparse.csc_array(protein.to_numpy())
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
    variables = {"a": rna.to_numpy(), "b": thin, "y": codes}
    savemat(folder / "packed.mat", variables, do_compression=True)
    return sorted([*folder.iterdir(), *KEPT.iterdir()], key=lambda path: path.name)


def options_for(sound):
    """What `read_data` needs beside a sound file."""
    if sound.stem in ("turned", "kernel"):
        return {"labels": sound.with_name("labels.csv")}
    return {}


def edited_text(content, rng):
    """Cells and separators replaced, or lines dropped, repeated and moved."""
    for _ in range(rng.choice([1, 2, 5, 20])):
        by_line = rng.random() < 0.3
        pieces = content.splitlines(keepends=True) if by_line else re.split(rb"([^\w.])", content)
        if not pieces:
            break
        count = len(pieces)
        start = rng.choice([0, rng.randrange(count), count - 1, rng.randrange(count)])
        new_piece = rng.choice(rng.choice([PIECES, pieces]))
        pieces[start : start + rng.choice([0, 1, 1, 3])] = [new_piece]
        content = b"".join(pieces)
    return content


def edited_member(content, rng):
    """An edit within a zip, whose checksums would otherwise stop every change."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([name for name in members if "Props" not in name and "theme" not in name])
    change = edited_text if name.endswith("xml") else rng.choice([edited_text, flipped_bytes])
    members[name] = change(members[name], rng)
    return zipped(members.items())


def altered(sound, rng):
    changes = [cut_short, flipped_bytes, flipped_bytes]
    if sound.suffix in (".xlsx", ".npz"):
        changes += [edited_member] * 9
    elif sound.suffix in (".csv", ".tsv", ".txt", ".libsvm"):
        changes += [edited_text] * 20
    return rng.choice(changes)(sound.read_bytes(), rng)


@pytest.mark.filterwarnings("ignore")
def test_an_altered_data_file_is_read_or_refused(long_run, tmp_path):
    files = sound_files(tmp_path / "sound")
    as_it_was = {sound: kw.read_data(sound, **options_for(sound)) for sound in files}

    def trial(seed):
        rng = random.Random(seed)
        sound = rng.choice(files)
        path = tmp_path / sound.name
        path.write_bytes(altered(sound, rng))
        like = rng.choice([None, None, as_it_was[sound]])
        try:
            data = kw.read_data(path, like=like, **options_for(sound))
        except kw.InputError:
            return "refused"
        assert str(data).startswith(f"{data.X.shape[0]:,} sample")
        return "read"

    if long_run:
        trials.counted(trials.under_caps(trial, long_run))
    else:
        counts = trials.counted(trials.in_this_process(trial, range(150)))
        assert counts["read"] > 30
        assert counts["refused"] > 30

"""Running the command line in this process, on small tables."""

import io

import numpy as np
import pandas as pd
from click.testing import CliRunner
from synthetic import make_views

from kernelweave._cli import main

# Settings under which a fit takes milliseconds.
QUICK = ["--kernel", "rbf", "-c", "4"]


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments):
    """The one message with which the command gives up."""
    result = run(*arguments, status=2)
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    return result.stderr.partition("Error: ")[2]


def table_of(text):
    return pd.read_csv(io.StringIO(text), dtype={"sample": str}, keep_default_na=False)


def make_tables(n_rows=45, gaps=(3.0, 1.0)):
    """Frames named rna and protein, and labels, all indexed by sample ID."""
    X, y, views = make_views(n_rows, n_classes=3, gaps=gaps)
    ids = pd.Index([f"S{k:03}" for k in range(n_rows)], name="sample")
    rna = pd.DataFrame(X[:, views["a"]].round(4), ids, ["TP53", "ESR1", "MYC", "EGFR"])
    protein = pd.DataFrame(X[:, views["b"]].round(4), ids, ["p_akt", "p_erk", "p_src"])
    return rna, protein, pd.Series(np.array(["basal", "her2", "luminal"])[y], ids, name="subtype")


def write_study(folder, rna, protein, labels):
    """The flags that name the files."""
    for name, table in {"rna": rna, "protein": protein, "labels": labels}.items():
        table.to_csv(folder / f"{name}.csv")
    views = [f"--view={name}={folder / name}.csv" for name in ("rna", "protein")]
    return [*views, f"--labels={folder / 'labels.csv'}"]

"""The one command: `python -m benchmarks QUESTION [PART ...]`, from the root of a clone."""

import argparse
import warnings
from pathlib import Path

from benchmarks import (
    accuracy,
    behaviour,
    changes,
    clustering,
    evidence,
    hardware,
    papers,
    processes,
    scale,
    speed,
    studies,
    suites,
    targets,
)
from benchmarks.shared.options import FASHION, TEXT_MODEL, Options

QUESTIONS = {
    "papers": papers,
    "accuracy": accuracy,
    "suites": suites,
    "behaviour": behaviour,
    "evidence": evidence,
    "studies": studies,
    "targets": targets,
    "clustering": clustering,
    "speed": speed,
    "scale": scale,
    "hardware": hardware,
    "processes": processes,
    "changes": changes,
}


def first_line(documented):
    return documented.__doc__.splitlines()[0]


def catalogue():
    """Every question and its parts, for --help."""
    lines = []
    for question, module in QUESTIONS.items():
        lines.append(f"\n{question}: {first_line(module)}")
        for name, part in module.PARTS.items():
            lines.append(f"  {name:15} {first_line(part)}")
    return "\n".join(lines)


def parse(arguments=None):
    """The parts to run, by name, and the options."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure kernelweave, and print the results as Markdown tables.",
        epilog=catalogue(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("question", choices=QUESTIONS, metavar="QUESTION")
    add("parts", nargs="*", default=[], metavar="PART", help="by default, all of the question's")
    add("--data", type=Path, help="the folder of .npz data sets, or that of the broad suites")
    add("--suites", type=Path, help="the broad suites' folder, for the parts of other questions")
    add("--fashion", type=Path, help=f"the folder of Fashion-MNIST, by default {FASHION}")
    add("--against", type=Path, help="another checkout of kernelweave, for `changes`")
    add("--figures", type=Path, help="a folder to draw figures in; without it none is drawn")
    add("--sets", nargs="+", help="only the data sets or cases whose names start so")
    add("--methods", nargs="+", help="only the methods whose names start so")
    add("--seed", type=int, help="of the splits or the samples, where a part takes one")
    add("--device", help="cuda (the default), cuda:N or torch:cpu")
    add("--text-model", help=f"a sentence-transformers model, by default {TEXT_MODEL}")
    add("--tiny", action="store_true", help="check that a part runs; its figures mean nothing")

    given = vars(parser.parse_args(arguments))
    known = QUESTIONS[given.pop("question")].PARTS
    names = given.pop("parts") or list(known)
    for name in names:
        if name not in known:
            parser.error(f"There is no part {name!r}. Choose from {', '.join(known)}.")
    return {name: known[name] for name in names}, Options(**given)


def main(arguments=None):
    parts, options = parse(arguments)
    for name, part in parts.items():
        print(f"## {name}\n\n{first_line(part)}\n", flush=True)
        with warnings.catch_warnings(action="ignore"):  # they would break up the tables
            part(options)


if __name__ == "__main__":
    main()

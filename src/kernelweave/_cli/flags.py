"""The flags that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path

import click
from click import option

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class Output(click.Path):
    """Checked before any work, so that a long run does not end in a file that cannot be written."""

    def __init__(self, allow_dash: bool = False) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False, allow_dash=allow_dash)

    def convert(
        self,
        value: str | os.PathLike[str],
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> str | bytes | os.PathLike[str]:
        if value == "-" and not self.allow_dash:
            self.fail("this cannot go to standard output; name a file.", param, ctx)
        folder = Path(value).parent
        if not Path(value).exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
            self.fail(f"the folder {str(folder)!r} does not exist or is read-only.", param, ctx)
        return super().convert(value, param, ctx)


def _all(*decorators: Decorator) -> Decorator:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _many(name: str, metavar: str, text: str) -> Decorator:
    return option(name, metavar=metavar, multiple=True, help=text)


report = option("--report", type=Output(), help="Write a report, as one HTML file.")
as_json = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet = option(
    "--verbose/--quiet", "-v/-q", default=None,
    help="Show a progress bar, as at a terminal; or say nothing but warnings.",
)  # fmt: skip

data = _all(
    click.argument("data", required=False),
    _many("--view", "NAME=FILE", "One view's file; FILE:PART picks a sheet or variable. Repeat."),
    _many("--columns", "NAME=COLUMNS", "A view within the table DATA: a prefix, 2-10, or a,b,c."),
)

labels = _all(
    option("--labels", metavar="FILE", help="The file of labels or targets."),
    option(
        "--label-column",
        metavar="COLUMN",
        help="Their column: a name, a number or last; or several of 0 and 1, as a,b,c or 2-7.",
    ),
    option("--time", metavar="COLUMN", help="For survival: the column of times, with --event."),
    option("--event", metavar="COLUMN", help="The column with 1 for an event, 0 for censoring."),
    option(
        "--task",
        type=click.Choice(["classification", "regression"]),
        help="By default the labels decide.",
    ),
)

tables = _all(
    _many("--id-column", "[VIEW=]COLUMN", "The column of sample IDs, or none."),
    _many("--drop", "[VIEW=]COLUMNS", "Columns to leave out."),
    _many("--keep", "[VIEW=]COLUMNS", "Columns to use, although they look like IDs or labels."),
    _many("--categorical", "[VIEW=]COLUMNS", "Columns to read as categories, as written."),
    _many("--images", "[VIEW=]COLUMNS", "Columns of paths to images, from the table's folder."),
    _many("--missing", "[VIEW=]TEXT", "Another spelling of a missing value, such as -999."),
    _many("--header", "[VIEW=]yes|no", "Whether the first row holds names."),
    _many("--samples-in", "[VIEW=]rows|columns", "Which way the table lies."),
    _many("--skip-rows", "[VIEW=]N", "Lines to pass over at the top."),
    _many("--separator", "[VIEW=]CHARACTER", "Also tab, comma, semicolon or space."),
    _many("--decimal", "[VIEW=]point|comma", "The decimal mark."),
    _many("--date-order", "[VIEW=]day-first|month-first", "For dates such as 03/04/2020."),
    _many("--encoding", "[VIEW=]NAME", "Of text files.  [default: utf-8]"),
    option("--by-position", is_flag=True, help="Match rows by position, ignoring IDs."),
    option(
        "--match-ids", is_flag=True, help="Match IDs that differ by a prefix, suffix or spelling."
    ),
)

groups = option("--groups", metavar="COLUMN|FILE", help="Samples that are held out together.")
absent = option(
    "--allow-absent-columns", is_flag=True, help="Go on without the columns that a file lacks."
)
model = _all(
    option("--gene-sets", metavar="FILE", help="A GMT file, whose sets become the views."),
    _many("--scale", "[VIEW=]auto|standard|none", "Each view's preprocessing."),
    _many("--counts", "VIEW|none", "A view of read counts or shares; none takes no view for one."),
    option("--text-model", metavar="NAME", help="A sentence-transformers model, to embed text."),
    option("--image-model", metavar="NAME", help="A Hugging Face model, to embed the images."),
    option("--rank", metavar="auto|none|N", help="Landmarks for a low-rank fit; none is exact."),
    option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True),
)
threshold = _all(
    option(
        "--threshold",
        metavar="TARGET",
        help="For two classes: sensitivity=0.9 or specificity=0.9; in predict, also a probability.",
    ),
    option("--positive", metavar="CLASS", help="The class to detect.  [default: the later name]"),
)

reference = _many("--reference", "VIEW", "A view that is already known, such as the site. Repeat.")

signature = _all(
    reference,
    option(
        "--signature",
        type=Output(),
        is_flag=False,
        flag_value=os.devnull,
        metavar="[FILE]",
        help="Choose a short panel of features, given any reference; FILE gets its table, as CSV.",
    ),
    option("--signature-size", type=click.IntRange(1), help="The panel's size.  [default: auto]"),
)

method = _all(
    _many(
        "--method",
        "NAME[:KEY=VALUE,...]",
        "mkmed (the default for classes), mvmed, svm2k, mkl (the default for regression), emkl, "
        "cox (for survival) or one-class; as in svm2k:D=1,epsilon=0.01. Repeat it to compare.",
    ),
    _many(
        "--weights",
        "NAME[:KEY=VALUE,...]",
        "auto, uniform, evidence, grid, lpnorm, l1, l2, simplemkl, group_lasso, alignment, "
        "easymkl, consensus or nonlinear, as in lpnorm:p=1.5; or numbers, as in 0.3,0.7. Repeat "
        "it to compare.",
    ),
    _many(
        "--kernel",
        "[VIEW=]NAME[:KEY=VALUE,...]",
        "auto, linear, polynomial, rbf, laplacian, cosine, chi2, intersection, tanimoto, "
        "braycurtis or precomputed; as in rna=rbf:gamma=0.1. Repeat it for several.",
    ),
    option("-c", "-C", "--c", "--C", "c", metavar="NUMBERS", help="c or C, or a list such as 2,8."),
    option("--loss", metavar="NAME", help="Of mkl: hinge, squared_hinge, squared_error, ..."),
    option("--normalize", type=click.Choice(["trace", "sphere", "none"])),
    option("--class-weight", type=click.Choice(["balanced"]), help="Weigh the classes equally."),
    option("--margin-prior", type=click.Choice(["auto", "exponential", "gaussian"])),
    option("--multiclass", type=click.Choice(["auto", "ovr", "ovo"])),
    option("--per-class-weights", is_flag=True, default=None, help="Kernel weights by class."),
    option("--tol", type=float, help="The solver's tolerance."),
    option("--max-iter", type=int, help="The most steps that the solver may take."),
)

clustering = _all(
    option("-k", "--clusters", default="auto", help="auto, a number, or a list such as 2,3,4."),
    _many("--weights", "NAME", "auto, uniform, or numbers, as in 0.3,0.7."),
    reference,
    option("--save", type=Output(), help="Write the model, for predict."),
    as_json,
    report,
)

resources = _all(
    option("--max-memory", metavar="SIZE", help="The budget for working memory, such as 2GB."),
    option("--n-jobs", type=int, help="Threads.  [default: every core]"),
    option("--device", metavar="cpu|cuda", help="Where to compute; cuda needs the extra gpu."),
    quiet,
)

evaluation = _all(
    as_json,
    report,
    option("--metric", metavar="NAME", help="The score that decides the verdict, such as auc."),
    option("--baselines", is_flag=True, help="Also score an elastic net, a forest and boosting."),
    option("--permutations", type=click.IntRange(0), default=0, help="Shuffles, for a p-value."),
    signature,
    threshold,
    option("--folds", type=click.IntRange(2), help="Of cross-validation.  [default: 5]"),
    option("--repeats", type=click.IntRange(1), help="How often to draw the folds or splits."),
    option("--train-size", type=float, help="Ten random splits, training on this share or number."),
    option("--splits", metavar="COLUMN|FILE", help="Saved splits: train and test, or folds."),
    option("--order", metavar="COLUMN", help="Dates or numbers: test on later rows than train."),
    option("--test", metavar="FILE", help="A separate test set, laid out as DATA is."),
    _many("--test-view", "NAME=FILE", "A view of a separate test set."),
    option("--test-labels", metavar="FILE", help="The labels of a separate test set."),
    absent,
    option("--map", type=Output(), help="Write the coordinates of the report's map, as CSV."),
    option("--scores", type=Output(), help="Write each split's scores, as CSV."),
    option("--predictions", type=Output(), help="Write the held-out predictions, as CSV."),
    option("--save-splits", type=Output(), help="Write the splits, for --splits."),
)

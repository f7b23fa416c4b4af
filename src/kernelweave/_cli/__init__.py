"""The command line. Only click is imported here, so that --help answers at once."""

import click

from kernelweave import __version__
from kernelweave._cli import flags
from kernelweave._cli.console import Commands, DataCommand, traceback_flag

_MODEL = click.Path(exists=True, dir_okay=False)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kernelweave")
@traceback_flag
def main() -> None:
    """Multiple kernel learning for multi-view data. Start with: kernelweave demo"""


@main.command()
@click.option(
    "--write", type=click.Path(file_okay=False), help="Save the tables in this folder, as CSV."
)
@flags.report
@flags.quiet
def demo(**given: object) -> None:
    """Combine two halves of handwritten digits and ignore a view of noise, offline."""
    from kernelweave._cli.demo import run_demo

    run_demo(given)


@main.command(cls=DataCommand)
@click.option("-o", "--output", required=True, type=flags.Output(), help="The model file to write.")
@flags.data
@flags.labels
@flags.groups
@flags.signature
@flags.method
@flags.model
@flags.tables
@flags.resources
@click.option("--scheduler", metavar="ADDRESS", help="Fit Parquet tables on this Dask cluster.")
def fit(**given: object) -> None:
    """Fit a model on every labelled sample, and save it.

    With --signature, the model uses only the columns of a short panel.

    \b
    kernelweave fit --view rna=rna.csv --view protein=protein.csv \\
                    --labels labels.csv -o model.kw
    """
    from kernelweave._cli.fit import run_fit

    run_fit(given)


@main.command(cls=DataCommand)
@click.argument("model", type=_MODEL)
@click.option(
    "-o", "--output", type=flags.Output(allow_dash=True), help="Write here, not to standard output."
)
@flags.data
@click.option("--label-column", metavar="COLUMN", help="A column of labels, to be passed over.")
@click.option("--times", metavar="NUMBERS", help="For survival: when to give its probability.")
@click.option("--interval", type=float, help="For regression: add bounds of this coverage, as 0.9.")
@click.option("--std", is_flag=True, help="For regression: add each row's standard deviation.")
@click.option("--explain", type=flags.Output(), help="Write each feature's part in each score.")
@flags.threshold
@flags.absent
@flags.tables
@flags.resources
def predict(**given: object) -> None:
    """Predict new samples, as CSV. Views may be left out.

    \b
    kernelweave predict model.kw --view rna=new.csv -o predictions.csv
    """
    from kernelweave._cli.predict import run_predict

    run_predict(given)


@main.command(cls=DataCommand)
@flags.data
@flags.labels
@flags.groups
@flags.evaluation
@flags.method
@flags.model
@flags.tables
@flags.resources
def evaluate(**given: object) -> None:
    """Score methods on held-out samples, beside each view alone.

    \b
    kernelweave evaluate data.mat
    kernelweave evaluate --view rna=rna.csv --view protein=protein.csv \\
                         --labels labels.csv --report report.html
    """
    from kernelweave._cli.evaluate import run_evaluate

    run_evaluate(given)


@main.command(cls=DataCommand)
@click.option(
    "-o", "--output", type=flags.Output(allow_dash=True), help="Write here, not to standard output."
)
@flags.data
@flags.clustering
@flags.labels
@flags.model
@flags.tables
@flags.resources
def cluster(**given: object) -> None:
    """Find subtypes without labels, as CSV. Any labels are only compared with them.

    \b
    kernelweave cluster --view rna=rna.csv --view protein=protein.csv \\
                        -o clusters.csv --report clusters.html
    """
    from kernelweave._cli.cluster import run_cluster

    run_cluster(given)


@main.command()
@click.argument("model", type=_MODEL)
@click.option("--variance", is_flag=True, help="For regression: add the variance components.")
@flags.as_json
def inspect(model: str, variance: bool, as_json: bool) -> None:
    """Say what a saved model holds and what it chose."""
    from kernelweave._cli.describe import run_inspect

    run_inspect(model, variance, as_json)

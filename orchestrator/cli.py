"""The `fairsweep` command. Each command imports its work only when it runs, so help is quick."""

import gc
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from analysis.errors import InputError, StorageError, without_credentials
from orchestrator.commands import flags

BAD_INPUT = 2

app = typer.Typer(
    help="Find the face recognition recipe with the best trade between accuracy and fairness.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"fairsweep {metadata.version('fairsweep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@contextmanager
def _quick_imports() -> Iterator[None]:
    """torch and MLflow import many lasting objects, and collecting among them takes seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _notices_apart(as_json: bool) -> Iterator[None]:
    """Notices must not end up inside the JSON."""
    from orchestrator.console import console

    console.stderr = as_json
    try:
        yield
    finally:
        console.stderr = False


@app.command()
def init(
    preset: Annotated[str | None, typer.Argument(help="Without one, they are listed.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="PRESET.yaml by default.")
    ] = None,
    small: Annotated[
        bool, typer.Option("--small", help="The form that runs on a CPU, on drawn faces.")
    ] = False,
) -> None:
    """Write a study file: the demo, or one of the papers' tables."""
    from orchestrator.commands import init

    init.run(preset, out, small)


@app.command()
def methods(
    name: Annotated[str | None, typer.Argument(help="A kind, such as head, or one name.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """List the components, with their settings and defaults."""
    from orchestrator.commands import methods

    methods.run(name, as_json)


@app.command()
def sweep(
    file: flags.StudyFile,
    overrides: flags.Overrides = None,
    output: flags.Output = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Start failed trials again.")
    ] = False,
) -> None:
    """Run or resume a study."""
    with _quick_imports():
        from orchestrator.commands import sweep

    raise typer.Exit(sweep.run(file, overrides or (), output, retry_failed))


@app.command()
def plan(
    file: flags.StudyFile,
    overrides: flags.Overrides = None,
    output: flags.Output = None,
    as_json: flags.AsJson = False,
) -> None:
    """Check a study and its data, and list what is left to run."""
    with _quick_imports():
        from orchestrator.commands import plan

    with _notices_apart(as_json):
        plan.run(file, overrides or (), output, as_json)


@app.command()
def status(output: Annotated[str, typer.Argument(help="A study's output folder or URI.")]) -> None:
    """Show a study's progress, its failures and its front so far."""
    from orchestrator.commands import status

    status.run(output)


@app.command()
def pareto(
    source: Annotated[
        str, typer.Argument(help="An output folder, an MLflow URI, or a CSV or Parquet table.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .pdf, .svg, .html or .csv.")],
    x: Annotated[str, typer.Option("--x", metavar="COLUMN")] = "fpd",
    y: Annotated[str, typer.Option("--y", metavar="COLUMN")] = "tmr",
    dataset: Annotated[str | None, typer.Option(metavar="NAME", help="The set to show.")] = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="The study's name in MLflow.")
    ] = None,
    maximize: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Higher is better in this column.")
    ] = None,
    minimize: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Lower is better in this column.")
    ] = None,
    tmr_floor: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The share of the best TMR that the front requires."),
    ] = None,
    cells: flags.Cells = None,
    rename: flags.Rename = None,
    postprocess: Annotated[
        str, typer.Option(metavar="NAME", help="Draw the models after this post-processing.")
    ] = "none",
    width: Annotated[
        str, typer.Option(metavar="column|page|INCHES", help="A column is 3.25 inches.")
    ] = "column",
) -> None:
    """Draw or export a Pareto front."""
    from orchestrator.commands import pareto

    pareto.run(
        source,
        out,
        x=x,
        y=y,
        dataset=dataset,
        experiment=experiment,
        maximize=maximize or (),
        minimize=minimize or (),
        tmr_floor=tmr_floor,
        cells=cells or (),
        rename=rename or (),
        postprocess=postprocess,
        width=width,
    )


@app.command()
def report(
    output: Annotated[str, typer.Argument(help="A study's output folder or URI.")],
    cells: flags.Cells = None,
    rename: flags.Rename = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Write it here. With --cells or --rename, the default is OUTPUT/paper.",
        ),
    ] = None,
) -> None:
    """Write a study's report and tables again."""
    from orchestrator.commands import report

    report.run(output, cells=cells or (), rename=rename or (), out=out)


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="A data set, as it lies on disk.")],
    format: flags.DataFormat = None,
    labels: flags.LabelTable = None,
    exclude: flags.Exclude = None,
    against: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="Look for identities shared with this set. May be repeated."
        ),
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Show what a data set holds and what is wrong with it."""
    from orchestrator.commands import inspect
    from trainers.data.reading.reader import ReadOptions

    labels, exclude = (file and file.expanduser() for file in (labels, exclude))
    options = ReadOptions(format, labels=labels, exclude=exclude)
    raise typer.Exit(inspect.run(path, options, against or (), as_json))


@app.command()
def audit(
    scores: Annotated[
        Path, typer.Argument(help="Scored pairs: a CSV, TSV or Parquet table, or bob's file.")
    ],
    score: Annotated[str | None, typer.Option(metavar="COLUMN", help="The scores.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Says which pairs are mated.")
    ] = None,
    group: flags.Groups = None,
    identity: Annotated[
        str | None, typer.Option(metavar="A,B", help="Who is at a pair's two ends, or `none`.")
    ] = None,
    fold: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The folds of accuracy, or `none`.")
    ] = None,
    distance: Annotated[
        bool, typer.Option("--distance", help="Lower scores mean more alike.")
    ] = False,
    fmr: flags.Fmr = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="A fixed threshold, instead of --fmr.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Measure the accuracy and fairness of any system from its scores.

    Columns are detected by their names where that is unambiguous.
    """
    from analysis.score_files.column_roles import ColumnFlags
    from orchestrator.commands import audit

    choice = ColumnFlags(score, label, group or (), identity, fold)
    with _notices_apart(as_json):
        audit.run(scores, choice, distance=distance, fmr=fmr, threshold=threshold, as_json=as_json)


@app.command()
def evaluate(
    model: flags.Model,
    data: Annotated[Path, typer.Argument(help="A test set, as it lies on disk.")],
    fmr: flags.Fmr = None,
    format: flags.DataFormat = None,
    protocol: flags.Protocol = None,
    labels: flags.LabelTable = None,
    group_by: flags.Groups = None,
    pairs_within: flags.PairsWithin = None,
    exclude: flags.Exclude = None,
    bad_images: flags.BadImages = "refuse",
    unlabelled: flags.Unlabelled = "refuse",
    align: flags.Align = None,
    image_size: flags.ImageSize = None,
    batch_size: flags.BatchSize = None,
    plugins: flags.Plugins = None,
    as_json: flags.AsJson = False,
) -> None:
    """Measure a trained model's accuracy and fairness on a test set."""
    from orchestrator.commands import evaluate
    from trainers.data.reading.reader import ReadOptions

    options = ReadOptions(
        format=format,
        protocol=protocol,
        labels=labels,
        group_by=[column for column in group_by if column != "none"] if group_by else None,
        pairs_within=pairs_within or (),
        exclude=exclude,
        bad_images=bad_images,
        unlabelled=unlabelled,
        align=align,
    )
    with _notices_apart(as_json):
        evaluate.run(
            model,
            data,
            options,
            fmr=fmr,
            image_size=image_size,
            batch_size=batch_size,
            plugins=plugins,
            as_json=as_json,
        )


@app.command()
def export(
    trial: flags.Model,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .pt or .onnx file.")],
    image_size: flags.ImageSize = None,
    plugins: flags.Plugins = None,
) -> None:
    """Write a backbone as an arcface_torch state dict or as ONNX."""
    from orchestrator.commands import export

    export.run(trial, out, image_size=image_size, plugins=plugins)


@app.command()
def ui(
    output: Annotated[Path, typer.Argument(help="A study's output folder.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
) -> None:
    """Open a study in MLflow's UI, on localhost."""
    from orchestrator.commands import ui

    raise typer.Exit(ui.run(output, port))


def main(command: Callable[[], object] = app) -> None:
    from orchestrator.console import show_log

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    show_log()
    try:
        command()
    except (InputError, StorageError) as error:
        print(f"Error: {without_credentials(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else 1)

"""Writes a study's report: one page, and its figures and tables as files for a paper."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.fronts.front import SYNTHETIC_NOTE
from analysis.io.tables import write_csv
from analysis.measures.metrics import METRICS
from analysis.report.canvas import Picture, drawing
from analysis.report.figures.forest import comparison_figure, effect_figure
from analysis.report.figures.learning_curves import learning_figure
from analysis.report.figures.response import response_figures
from analysis.report.figures.score_curves import det_figure, tail_figure
from analysis.report.page import save_page
from analysis.report.pareto.figure import front_picture
from analysis.report.pareto.points import figure_points
from analysis.report.style import WIDTHS
from analysis.report.tables import verdict_tables
from analysis.report.tables.latex import to_latex
from analysis.report.tables.main_table import main_table
from analysis.report.tables.measure_tables import measure_tables
from analysis.report.tables.study_tables import study_tables
from analysis.report.tables.table import Table, to_markdown
from analysis.report.view import View, make_views, slug_of
from analysis.results.cell_names import Chosen
from analysis.results.columns import RAW
from analysis.results.run_links import failures, run_links
from analysis.verdicts.findings import Findings
from analysis.verdicts.headline import headline

_FIGURES = {
    "comparison": comparison_figure,
    "effects": effect_figure,
    "det": det_figure,
    "tails": tail_figure,
}
_TABLES = {
    "main": main_table,
    "comparison": verdict_tables.comparison_table,
    "group-comparison": verdict_tables.group_comparison_table,
    "effects": verdict_tables.effect_table,
    "front": verdict_tables.front_table,
}


def write_report(findings: Findings, folder: Path, chosen: Chosen | None = None) -> None:
    """Writes report.html, pareto.png, pareto.pdf, and the files in figures/ and tables/."""
    for name in ("figures", "tables"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    study, views = findings.study, make_views(findings, chosen)
    with drawing():
        datasets = [_write_dataset(view, folder) for view in views]
        learning = _write_figure(learning_figure(views[0]), "learning-curves", folder)
        responses = [_write_figure(own, name, folder) for name, own in response_figures(views[0])]
    _write_figure(datasets[0]["fronts"][0], "pareto", folder)
    for name in ("pareto.png", "pareto.pdf"):
        shutil.copyfile(folder / "figures" / name, folder / name)
    tables = study_tables(findings)
    for table in tables.values():
        _write_table(table, folder, study.synthetic)
    measured = set(findings.estimates["metric"])
    save_page(
        "report.html",
        folder / "report.html",
        findings=findings,
        study=study,
        headline=headline(findings),
        synthetic_note=SYNTHETIC_NOTE,
        datasets=datasets,
        tables=tables,
        learning=learning,
        responses=responses,
        metrics=[metric for name, metric in METRICS.items() if name in measured],
        links=run_links(study, findings.results),
        failures=failures(study, findings.results),
    )


def _write_dataset(view: View, folder: Path) -> dict[str, Any]:
    """Write one data set's tables and figures, and return what the page's template needs."""
    judged = {kind: table for kind, make in _TABLES.items() if (table := make(view))}
    tables = judged | measure_tables(view)
    for table in tables.values():
        _write_table(table, folder, view.is_synthetic)
    figures = {
        kind: _write_figure(picture, f"{kind}-{view.slug}", folder)
        for kind, draw in _FIGURES.items()
        if not view.is_secondary and (picture := draw(view))
    }
    pair = view.findings.axis_pairs[0]
    searched = view.findings.front_in(pair, view.name, of_search=True)
    if len(trials := figure_points(searched, view.findings, view.chosen)):
        picture = front_picture(searched, trials, width=WIDTHS["page"])
        figures["search"] = _write_figure(picture, f"search-{view.slug}", folder)
    return {
        "name": view.name,
        "folded": view.is_secondary,
        "fronts": [_write_figure(picture, name, folder) for name, picture in _fronts(view)],
        "tables": tables,
        "figures": figures,
    }


def _fronts(view: View) -> Iterator[tuple[str, Picture]]:
    """The raw scores on the first two objectives, then each post-processing and other objective."""
    for number, pair in enumerate(view.findings.axis_pairs):
        front = view.findings.front_in(pair, view.name)
        points = figure_points(front, view.findings, view.chosen)
        for postprocess in dict.fromkeys([RAW, *([] if number else points["postprocess"])]):
            detail = pair[0] if number else "" if postprocess == RAW else postprocess
            name = f"front-{view.slug}" + (detail and f"--{slug_of(detail)}")
            yield name, front_picture(front, points, postprocess)


def _write_figure(picture: Picture | None, name: str, folder: Path) -> Picture | None:
    if picture is None:
        return None
    picture = replace(picture, name=name)
    picture.save([folder / "figures" / f"{name}.{suffix}" for suffix in ("svg", "pdf", "png")])
    return picture


def _write_table(table: Table, folder: Path, is_synthetic: bool) -> None:
    stem = folder / "tables" / table.name
    stem.with_suffix(".tex").write_text(to_latex(table), encoding="utf-8")
    stem.with_suffix(".md").write_text(to_markdown(table), encoding="utf-8")
    write_csv(table.values.assign(synthetic=is_synthetic), stem.with_suffix(".csv"))

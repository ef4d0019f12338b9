"""Writes a study's report: one page, and its figures and tables as files for a paper."""

import base64
import shutil
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from analysis.fronts.front import SYNTHETIC_NOTE
from analysis.io.tables import write_csv
from analysis.measures.metrics import METRICS
from analysis.report.canvas import drawing, save
from analysis.report.figures.forest import comparison_figure, effect_figure
from analysis.report.figures.learning_curves import learning_figure
from analysis.report.figures.score_curves import det_figure, tail_figure
from analysis.report.page import save_page
from analysis.report.pareto.panel import Panel, cell_styles, footer_notes, lay_out
from analysis.report.pareto.with_matplotlib import draw_figure
from analysis.report.pareto.with_plotly import front_chart
from analysis.report.run_links import failures, run_links
from analysis.report.style import Styles
from analysis.report.tables.latex import to_latex
from analysis.report.tables.measure_tables import measure_tables
from analysis.report.tables.study_tables import study_tables
from analysis.report.tables.table import Table, to_markdown
from analysis.report.tables.verdict_tables import (
    comparison_table,
    effect_table,
    front_table,
    group_comparison_table,
)
from analysis.report.view import View, make_views
from analysis.verdicts.findings import Findings

_FIGURES = {
    "comparison": comparison_figure,
    "effects": effect_figure,
    "det": det_figure,
    "tails": tail_figure,
}
_TABLES = {
    "comparison": comparison_table,
    "group-comparison": group_comparison_table,
    "effects": effect_table,
    "front": front_table,
}


@dataclass(frozen=True)
class _Picture:
    name: str
    source: str


def write_report(findings: Findings, folder: Path) -> None:
    """Writes report.html, pareto.png, pareto.pdf, and the files in figures/ and tables/."""
    for name in ("figures", "tables"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    study, views = findings.study, make_views(findings)
    styles = cell_styles(findings.fronts, [*study.cells, *(run.cell for run in study.runs)])
    with drawing():
        panels = [lay_out(view.front, styles) for view in views]
        datasets = [
            _write_dataset(view, own, styles, folder)
            for view, own in zip(views, panels, strict=True)
        ]
        _write_figure(draw_figure([p for own in panels for p in own], styles), "pareto", folder)
        learning = _write_figure(learning_figure(study, styles), "learning-curves", folder)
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
        synthetic_note=SYNTHETIC_NOTE,
        datasets=datasets,
        tables=tables,
        learning=learning,
        metrics=[metric for name, metric in METRICS.items() if name in measured],
        links=run_links(findings),
        failures=failures(findings),
    )


def _write_dataset(
    view: View, panels: list[Panel], styles: Styles, folder: Path
) -> dict[str, object]:
    """Write one data set's tables and figures, and return what the page's template needs."""
    judged = {kind: table for kind, make in _TABLES.items() if (table := make(view))}
    tables = judged | measure_tables(view)
    for table in tables.values():
        _write_table(table, folder, view.is_synthetic)
    figures = {
        kind: picture
        for kind, draw in _FIGURES.items()
        if not view.is_secondary
        and (picture := _write_figure(draw(view), f"{kind}-{view.slug}", folder))
    }
    searched = next(front for front in view.findings.search_fronts if front.dataset == view.name)
    trials = lay_out(searched, styles) if len(searched.points) else []
    if trials:
        _write_figure(draw_figure(trials, styles), f"search-{view.slug}", folder)
    return {
        "name": view.name,
        "slug": view.slug,
        "search_charts": [front_chart(panel, styles) for panel in trials if len(panel.rows)],
        "search_notes": footer_notes(trials),
        "folded": view.is_secondary,
        "front": view.front,
        "charts": [front_chart(panel, styles) for panel in panels if len(panel.rows)],
        "notes": footer_notes(panels),
        "tables": tables,
        "figures": figures,
    }


def _write_figure(figure: Figure | None, name: str, folder: Path) -> _Picture | None:
    if figure is None:
        return None
    paths = [folder / "figures" / f"{name}.{suffix}" for suffix in ("svg", "pdf", "png")]
    save(figure, paths)
    encoded = base64.b64encode(paths[0].read_bytes()).decode()
    return _Picture(name, f"data:image/svg+xml;base64,{encoded}")


def _write_table(table: Table, folder: Path, is_synthetic: bool) -> None:
    stem = folder / "tables" / table.name
    stem.with_suffix(".tex").write_text(to_latex(table), encoding="utf-8")
    stem.with_suffix(".md").write_text(to_markdown(table), encoding="utf-8")
    write_csv(table.values.assign(synthetic=is_synthetic), stem.with_suffix(".csv"))

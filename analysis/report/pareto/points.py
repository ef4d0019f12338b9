"""The points of a front's figure: what each is called, how it looks, and which matter most."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from analysis.fronts.from_table import LISTED
from analysis.fronts.front import Front
from analysis.report.style import COLOURS, GREY, INK, VERDICT_LOOKS, metric_name, series_styles
from analysis.results.cell_names import Chosen, display_name, is_chosen
from analysis.results.columns import RAW, REFERENCE
from analysis.verdicts.comparisons import DECLARED
from analysis.verdicts.findings import Findings
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, UNDECIDED, UNTESTED, WORSE


def figure_points(
    front: Front,
    findings: Findings | None = None,
    chosen: Chosen | None = None,
    series: Sequence[str] = (),
) -> pd.DataFrame:
    """The front's points, those that a reader most needs first. Only `findings` give verdicts.

    This adds `name`, `method`, `is_baseline`, `is_claimed`, `is_better`, a `<measure>_margin`,
    `_verdict` and `_shift` for each axis, and the `legend`, `shape`, `colour` and `fill` of a mark.
    With findings, it also adds what the verdicts were `tested_over`. Search trials take the colours
    that the methods have in other figures, whose order is `series`.
    """
    every = front.points
    is_baseline = every["cell"].isin(every["baseline"]) & every["role"].isin(["final", REFERENCE])
    baselines, shown = every[is_baseline], every[is_chosen(every, chosen)]
    # A model is read against its baseline, so that is drawn whether it was chosen or not.
    is_needed = is_baseline & every["cell"].isin(shown["baseline"])
    is_needed &= every["postprocess"].isin(shown["postprocess"])
    kept = every[is_chosen(every, chosen) | is_needed].copy()
    # `distinct` joins the names of the cells that share a configuration.
    kept["first_label"] = kept["label"]
    if findings:
        kept["label"] = [display_name(findings.study, label) for label in kept["label"]]
    rows = replace(front, points=kept).distinct.reset_index(drop=True).copy()
    rows["is_baseline"] = rows["config"].isin(baselines["config"])
    rows["name"], rows["method"], rows["is_claimed"] = rows["label"], rows["cell"], False
    for name, shifts in front.shifts_of(rows).items():
        rows[f"{name}_margin"], rows[f"{name}_verdict"] = float("nan"), UNTESTED
        rows[f"{name}_shift"] = shifts
    if findings and len(rows):
        _add_findings(rows, front, findings)
    pairs = zip(rows["name"], rows["postprocess"], strict=True)
    rows["name"] = [name if own == RAW else name.replace(f" + {own}", "") for name, own in pairs]
    # Search trials have no verdicts, so their marks say which method each belongs to.
    is_search = (every["role"] == "search").any()
    methods = list(dict.fromkeys([*series, *rows["method"]])) if is_search else []
    looks = [_look(row, list(front.objectives), methods) for row in rows.to_dict("records")]
    rows[["legend", "shape", "colour", "fill"]] = pd.DataFrame(looks, columns=range(4))
    rows["is_better"] = rows["legend"].astype(str).str.startswith(BETTER)
    x, is_higher_better = next(iter(front.objectives.items()))
    merit = rows[x] * (1 if is_higher_better else -1)
    ranks = rows.assign(is_confirmed=rows["role"] != "search", merit=merit)
    keys = ["is_baseline", "is_confirmed", "is_claimed", "is_better", "on_front", "merit"]
    return rows.loc[ranks.sort_values(keys, ascending=False, kind="stable").index]


def _add_findings(rows: pd.DataFrame, front: Front, findings: Findings) -> None:
    study, standings = findings.study, findings.standings
    variants = {name: cell.variant for name, cell in study.cells.items() if cell.variant}
    rows["method"] = [variants.get(cell, cell) for cell in rows["cell"]]
    rows["tested_over"] = findings.tested_over(front.dataset)
    if (rows["role"] == "search").any():
        return
    standings, own = standings[standings["dataset"] == front.dataset], rows["first_label"]
    rows["is_claimed"] = own.isin(standings.loc[standings["family"] == DECLARED, "label"])
    for name in front.objectives:
        found = standings[standings["metric"] == name].drop_duplicates("label").set_index("label")
        # A post-processed baseline was judged against its raw scores, which its panel lacks.
        rows[f"{name}_margin"] = own.map(found["margin"]).mask(rows["is_baseline"]).astype(float)
        rows[f"{name}_verdict"] = [found["verdict"].get(label, UNTESTED) for label in own]


def _look(row: dict[str, Any], names: list[str], methods: list[str]) -> tuple[str, str, str, str]:
    """Its words in the legend, which are empty for a plain point, and its mark."""
    verdicts = {metric_name(name): row[f"{name}_verdict"] for name in names}
    gains, losses = (
        " and ".join(name for name in verdicts if verdicts[name] == kind)
        for kind in (BETTER, WORSE)
    )
    if methods and not row["below_floor"]:
        colour, shape = series_styles(methods)[row["method"]]
        return row["method"], shape, colour, colour
    if row["is_baseline"]:
        return f"baseline: {row['name']}", "*", INK, INK
    if LEVELLED_DOWN in verdicts.values():
        return "more even, but harms a group", *VERDICT_LOOKS[LEVELLED_DOWN]
    if row["below_floor"]:
        return "below the TMR floor", "x", GREY, GREY
    if gains and losses:
        return f"better in {gains}, worse in {losses}", "D", COLOURS[0], "white"
    if gains:
        shape = "D" if gains == next(iter(verdicts)) else "^" if gains in verdicts else "P"
        return f"better in {gains}", shape, COLOURS[0], COLOURS[0]
    if losses:
        shape = "s" if losses == next(iter(verdicts)) else "<" if losses in verdicts else "X"
        return f"worse in {losses}", shape, COLOURS[1], COLOURS[1]
    if UNDECIDED in verdicts.values():
        return "no clear difference", *VERDICT_LOOKS[UNDECIDED]
    if row["role"] == REFERENCE:
        return "reference model", "h", INK, "white"
    return "not tested" * (row["role"] != LISTED), *VERDICT_LOOKS[UNTESTED]

"""How the objectives respond to each searched or ablated setting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from analysis.fronts.front import Front
from analysis.measures.metrics import METRICS
from analysis.results.columns import RAW, REFERENCE, VALIDATION
from analysis.verdicts.findings import Findings
from analysis.verdicts.paired_test import LEVELLED_DOWN

# With fewer trials, even a strong rank correlation is often chance.
MIN_TRIALS = 8


def responses_table(findings: Findings, front: Front) -> pd.DataFrame:
    """A row for each setting (`key`, `level`) of each search trial and each ablated cell.

    Each objective has its `_baseline`. Search trials are on validation. An ablated cell has its
    mean on the front's data set, each objective's paired `_margin`, the `others` of its ablated
    values, and whether it `harms` a group.
    """
    rows = pd.DataFrame([*_searched(findings), *_ablated(findings, front)])
    if rows.empty:
        return pd.DataFrame(columns=["key", "cell"])
    # A variant that fixes an ablated key has one level, and nothing to show against it.
    levels = rows.groupby(["key", "method", "is_search"])["level"].transform("nunique")
    return rows[rows["is_search"] | (levels > 1)]


def _searched(findings: Findings) -> Iterator[dict[str, Any]]:
    fronts = [front for front in findings.search_fronts if front.dataset == VALIDATION]
    rows = [row for front in fronts for row in front.points.to_dict("records")]
    picks = {row["cell"]: row for row in rows if row["role"] == "final"}
    validated = (front.points for front in findings.fronts if front.dataset == VALIDATION)
    for row in (row for points in validated for row in points.to_dict("records")):
        if (row["role"], row["postprocess"]) == (REFERENCE, RAW):
            picks[row["cell"]] = row
    for row in rows:
        if cell := findings.study.cells.get(row["cell"]):
            about = {"method": cell.variant or row["cell"], "is_search": True}
            theirs = picks.get(cell.baseline, {})
            about |= {f"{n}_baseline": theirs.get(n, np.nan) for n in findings.study.objectives}
            for key in (key for key in cell.searched if pd.notna(row.get(key))):
                yield row | about | {"key": key, "level": str(row[key])}


def _ablated(findings: Findings, front: Front) -> Iterator[dict[str, Any]]:
    margins = findings.standings.set_index(["dataset", "label", "metric"])["margin"].to_dict()
    own = findings.standings[findings.standings["dataset"] == front.dataset]
    harmful = set(own.loc[(own["verdict"] == LEVELLED_DOWN) | own["below_floor"], "label"])
    picks = front.points[front.points["role"].isin(["final", REFERENCE])]
    picks = picks[picks["postprocess"] == RAW].copy()
    picks[list(front.objectives)] += front.shifts_of(picks)
    means = {row["cell"]: row for row in picks.to_dict("records")}
    for name, cell in findings.study.cells.items():
        about: dict[str, Any] = {"method": cell.variant or "", "is_search": False}
        about["harms"] = name in harmful
        for goal in findings.study.objectives:
            about[f"{goal}_margin"] = margins.get((front.dataset, name, goal), np.nan)
            about[f"{goal}_baseline"] = means.get(cell.baseline, {}).get(goal, np.nan)
        for key, level in cell.factors.items() if name in means else ():
            others = (f"{k.rpartition('.')[2]}={v}" for k, v in cell.factors.items() if k != key)
            yield means[name] | about | {"key": key, "level": level, "others": ", ".join(others)}


def trend(trials: pd.DataFrame, goal: str) -> str:
    """Spearman's correlation of a number with an objective, in words.

    Trials below the floor are left out, since poor models look fair. A method's ablated cells often
    try the same values on the same seed, and those count once.
    """
    trials, name = trials[~trials["below_floor"]].dropna(subset=goal), METRICS[goal].short
    repeat = trials.groupby(["cell", "level"]).cumcount()
    trials = trials.groupby(["level", repeat])[goal].mean().reset_index("level")
    levels = trials["level"].astype(float)
    if len(trials) < MIN_TRIALS or min(levels.nunique(), trials[goal].nunique()) < 2:
        return f"too few different trials are above the floor to show a trend in {name}"
    rho, p = stats.spearmanr(levels, trials[goal])
    way = "shows no clear trend" if p > 0.05 else "rises with it" if rho > 0 else "falls with it"
    return f"{name} {way} (rank correlation {rho:.2f}, {len(trials)} trials)"

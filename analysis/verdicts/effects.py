"""Each ablated factor's main effect, over the cells that differ in no other."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from analysis.results.columns import RAW, VALIDATION
from analysis.results.study_summary import StudySummary
from analysis.verdicts.contrast import Contrast, with_validation
from analysis.verdicts.final_runs import FinalRuns, Finals, shared_seeds
from analysis.verdicts.flags import inequalities
from analysis.verdicts.floor_check import MissedFloors
from analysis.verdicts.judge import judge
from analysis.verdicts.looks import verdict_alpha

_COLUMNS = (
    *("dataset", "factor", "level", "reference", "metric", "difference", "low", "high"),
    *("detectable", "verdict", "cells", "flags", "tested"),
)
_VARIANT = "variant"
_BELOW_FLOOR = (
    "This level has cells below the TMR floor, and poor models spread their errors evenly."
)
# Each is a level's runs and the reference's.
_Pairs = list[tuple[FinalRuns, FinalRuns]]
_Row = dict[str, Any]


def effects_table(
    study: StudySummary, finals: Finals, comparisons: pd.DataFrame, floors: MissedFloors
) -> pd.DataFrame:
    """The test sets' effects are corrected together, and validation's apart.

    An effect that is just one cell against its baseline takes that comparison's verdict, so that
    no contrast is judged twice.
    """
    # By configuration, since cells with different names can be the same runs.
    configs = {runs.label: runs.config for runs in finals.values() if runs.postprocess == RAW}
    compared: dict[tuple[str, ...], _Row] = {
        (row["dataset"], row["metric"], configs[row["label"]], configs[row["baseline"]]): row
        for row in comparisons.to_dict("records")
        if row["label"] in configs and row["baseline"] in configs
    }
    wanted = [(row, pairs, _as_compared(row, pairs, compared)) for row, pairs in _of(study, finals)]
    on_validation = [row["dataset"] == VALIDATION for row, _, known in wanted if not known]
    rows = []
    for row, pairs, known in wanted:
        if not known:
            count = on_validation.count(row["dataset"] == VALIDATION)
            rows.append(row | _mean_effect(study, finals, pairs, row["metric"], count, floors))
        # A variant's row would only repeat the comparison table's.
        elif row["factor"] != _VARIANT:
            rows.append(known)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _of(study: StudySummary, finals: Finals) -> Iterator[tuple[_Row, _Pairs]]:
    """Every effect that these runs can measure."""
    for dataset in dict.fromkeys(dataset for dataset, _, _ in finals):
        for names, cells in _contrasts(study):
            keys = [[(dataset, cell, RAW) for cell in pair] for pair in cells]
            found = ((finals[a], finals[b]) for a, b in keys if a in finals and b in finals)
            pairs = list({(a.config, b.config): (a, b) for a, b in found}.values())
            runs = [each for pair in pairs for each in pair]
            for metric in study.objectives if pairs and shared_seeds(runs) else ():
                if not any(np.isnan(each.values(metric)).all() for each in runs):
                    yield (
                        {"dataset": dataset, **names, "metric": metric, "cells": len(pairs)},
                        pairs,
                    )


def _as_compared(row: _Row, pairs: _Pairs, compared: dict[tuple[str, ...], _Row]) -> _Row | None:
    if len(pairs) > 1:
        return None
    where, (ours, theirs) = (row["dataset"], row["metric"]), pairs[0]
    if found := compared.get((*where, ours.config, theirs.config)):
        return found | row
    if found := compared.get((*where, theirs.config, ours.config)):
        return found | row | {"level": row["reference"], "reference": row["level"]}
    return None


def _mean_effect(
    study: StudySummary,
    finals: Finals,
    pairs: _Pairs,
    metric: str,
    count: int,
    floors: MissedFloors,
) -> _Row:
    level, reference = zip(*pairs, strict=True)
    contrast = with_validation(Contrast(level, reference), finals)
    alpha = verdict_alpha(count, study.looks)
    missed = (
        [_BELOW_FLOOR] if any(floors.get((runs.dataset, runs.label)) for runs in side) else []
        for side in (level, reference)
    )
    judged = judge(contrast, metric, alpha, *missed)
    flags = [flag for pair in pairs for flag in inequalities(study, *pair)]
    if any(ours.needs_group_labels != theirs.needs_group_labels for ours, theirs in pairs):
        flags.append("One side needs group labels at test time.")
    return asdict(judged) | {"flags": [*judged.flags, *dict.fromkeys(flags)]}


def _levels(factor: str, places: Iterable[dict[str, str]]) -> list[str]:
    """In the order of `ablate`, even if an earlier variant fixes one of them."""
    by_variant: dict[str | None, dict[str, None]] = {}
    for place in (place for place in places if factor in place):
        by_variant.setdefault(place.get(_VARIANT), {})[place[factor]] = None
    fullest_first = sorted(by_variant.values(), key=len, reverse=True)
    return list(dict.fromkeys(level for levels in fullest_first for level in levels))


def _contrasts(study: StudySummary) -> Iterator[tuple[dict[str, str], list[tuple[str, str]]]]:
    """Each level of a factor against its first, and the pairs of cells that differ only so."""
    if not any(cell.factors for cell in study.cells.values()):
        return
    places = {
        name: cell.factors | ({} if cell.variant is None else {_VARIANT: cell.variant})
        for name, cell in study.cells.items()
    }
    for factor in dict.fromkeys(key for place in places.values() for key in place):
        reference, *levels = _levels(factor, places.values())
        for level in levels:
            pairs = [
                (name, other)
                for name, ours in places.items()
                for other, theirs in places.items()
                if (ours.get(factor), theirs.get(factor)) == (level, reference)
                # Ignore a factor that only one of the two has, as only hard sampling has K.
                and all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys() - {factor})
            ]
            yield {"factor": factor, "level": level, "reference": reference}, pairs

"""`fairsweep audit`: the accuracy and fairness of any system, from its score file."""

import math
from dataclasses import replace
from pathlib import Path

from analysis.errors import InputError
from analysis.score_files.assess import assess_pairs
from analysis.score_files.column_roles import ColumnFlags, Ends
from analysis.score_files.read import ScoredPairs, read_pairs
from orchestrator.commands.assessment_output import checked_fmr, print_assessment, print_json


def run(
    path: Path,
    choice: ColumnFlags,
    *,
    distance: bool = False,
    fmr: float | None = None,
    threshold: float | None = None,
    as_json: bool = False,
) -> None:
    if threshold is None:
        fmr = checked_fmr(fmr)
    elif fmr is not None:
        raise InputError("--fmr and --threshold both set the threshold. Keep one.")
    elif not math.isfinite(threshold):
        raise InputError(f"--threshold must be a finite score, not {threshold}.")

    pairs = read_pairs(path.expanduser(), choice, distance=distance)
    sign = -1 if pairs.is_distance else 1
    found = assess_pairs(
        pairs.scores,
        pairs.mated,
        pairs.group,
        pairs.group_names,
        pairs.identities,
        fmr=fmr,
        threshold=None if threshold is None else sign * threshold,
        folds=pairs.folds,
    )
    on_own_scale = sign * (found.measures["threshold"] or 0.0)
    found = replace(found, measures=found.measures | {"threshold": on_own_scale})
    warnings = [
        *pairs.warnings,
        *_threshold_warnings(pairs, threshold),
        *found.warnings_for("The file"),
    ]
    if as_json:
        print_json(found, warnings, columns=vars(pairs.columns), distance=pairs.is_distance)
    else:
        rule = "distance <=" if pairs.is_distance else "score >="
        print_assessment(found, warnings, [str(path), _columns_line(pairs)], rule)


def _threshold_warnings(pairs: ScoredPairs, threshold: float | None) -> list[str]:
    sign = -1 if pairs.is_distance else 1
    low, high = sorted([sign * pairs.scores.min(), sign * pairs.scores.max()])
    if threshold is None or low <= threshold <= high:
        return []
    return [
        f"The threshold {threshold:g} lies outside the scores, which run from {low:g} to {high:g}."
    ]


def _columns_line(pairs: ScoredPairs) -> str:
    def both(ends: Ends | None) -> str:
        return "/".join(ends or ())

    columns = pairs.columns
    roles = {
        "distance" if pairs.is_distance else "score": columns.score,
        "label": columns.label,
        "group": " x ".join(map(both, columns.groups)),
        "identity": both(columns.identity),
        "fold": columns.fold,
    }
    return "Columns: " + ", ".join(f"{role} = {name}" for role, name in roles.items() if name)

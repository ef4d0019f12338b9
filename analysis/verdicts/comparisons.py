"""Which comparisons a study makes, how they are corrected, and their verdicts as a table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from analysis.measures.metrics import METRICS, group_column
from analysis.results.claims import Claim
from analysis.results.columns import RAW, VALIDATION
from analysis.results.seed_count import seed_count
from analysis.results.study_summary import StudySummary
from analysis.verdicts.contrast import contrast_of
from analysis.verdicts.final_runs import FinalRuns, Finals, claim_sides
from analysis.verdicts.flags import NoiseCurves, flags_of
from analysis.verdicts.floor_check import MissedFloors
from analysis.verdicts.judge import judge
from analysis.verdicts.looks import verdict_alpha

DECLARED, EXPLORATORY = "declared", "exploratory"
_COLUMNS = (
    *("dataset", "label", "baseline", "metric", "value", "baseline_value", "difference", "low"),
    *("high", "detectable", "verdict", "seeds", "comparisons", "flags"),
    *("cell", "postprocess", "below_floor", "family", "tested", "fixed"),
)
# A method's runs, those that it is judged against, and the measure.
_Wanted = tuple[FinalRuns, FinalRuns, str]


def comparisons_table(
    study: StudySummary, finals: Finals, noise: NoiseCurves, floors: MissedFloors
) -> pd.DataFrame:
    """The declared comparisons first, and then the exploratory ones.

    Each family is corrected apart, so no further FMR or objective widens a declared interval.
    The families are the declared comparisons, the others in objectives, and those in the groups'
    own rates. The last two are each split between the test sets and validation.
    """
    rows = declared_comparisons(study, finals, noise, floors)
    rows += exploratory_comparisons(study, finals, noise, floors)
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"fixed": bool})


def is_testable(rows: pd.DataFrame) -> pd.Series:
    """Which comparisons can have a verdict: those with two seeds, and those of two references."""
    return (rows["seeds"] > 1) | rows["fixed"].astype(bool)


def seeds_of(rows: pd.DataFrame) -> str:
    """Such as "3 to 5 seeds", for comparisons of which some have a trained side."""
    return seed_count(rows.loc[~rows["fixed"], "seeds"])


def declared_comparisons(
    study: StudySummary, finals: Finals, noise: NoiseCurves, floors: MissedFloors
) -> list[dict[str, Any]]:
    size = len(study.declared)
    return [
        comparison_row(study, finals, wanted, size, noise, floors) | {"family": DECLARED}
        for wanted in _declared(study, finals)
    ]


def exploratory_comparisons(
    study: StudySummary, finals: Finals, noise: NoiseCurves, floors: MissedFloors
) -> list[dict[str, Any]]:
    """Every objective and group rate, for the declared pairs and for each cell and its baseline."""
    declared = _declared(study, finals)
    known = {_identity(*each) for each in declared}
    on_every_set = (
        _runs_of(claim, name, finals) for name in study.datasets for claim in study.declared
    )
    pairs = [*against_baselines(study, finals), *(each[:2] for each in on_every_set if each)]
    # A pair that was declared the other way round is explored against its baseline only.
    pairs = [pair for n, pair in enumerate(pairs) if pair[::-1] not in pairs[:n]]
    wanted = [
        (runs, other, metric)
        for runs, other in dict.fromkeys(pairs)
        for metric in _measures(study, runs)
        if _identity(runs, other, metric) not in known
    ]
    sizes = Counter(map(_family, wanted))
    return [
        comparison_row(study, finals, each, sizes[_family(each)], noise, floors)
        | {"family": EXPLORATORY}
        for each in wanted
    ]


def _family(wanted: _Wanted) -> tuple[bool, bool]:
    runs, _, metric = wanted
    return runs.dataset == VALIDATION, metric in METRICS


def _declared(study: StudySummary, finals: Finals) -> list[_Wanted]:
    return [found for claim in study.declared if (found := _runs_of(claim, claim.dataset, finals))]


def is_same_model(claim: Claim, finals: Finals) -> bool:
    """Two cells can come to one configuration, and then there is nothing to compare."""
    runs, other = claim_sides(claim, claim.dataset, finals)
    return bool(runs and other and not _differ(runs, other))


def _runs_of(claim: Claim, dataset: str, finals: Finals) -> _Wanted | None:
    runs, other = claim_sides(claim, dataset, finals)
    return (runs, other, claim.metric) if runs and other and _differ(runs, other) else None


def _differ(runs: FinalRuns, other: FinalRuns) -> bool:
    return (runs.config, runs.postprocess) != (other.config, other.postprocess)


def _identity(runs: FinalRuns, other: FinalRuns, metric: str) -> tuple[object, ...]:
    """The same for a comparison and its reverse, so that no contrast gets two verdicts."""
    sides = frozenset((each.config, each.postprocess) for each in (runs, other))
    return runs.dataset, sides, metric


def against_baselines(study: StudySummary, finals: Finals) -> Iterator[tuple[FinalRuns, FinalRuns]]:
    """Like with like: a post-processed method meets its baseline under the same post-processing.

    The post-processing itself is judged on the baseline, against its raw scores.
    """
    for runs in finals.values():
        baseline = study.baselines.get(runs.cell) or ""
        is_baseline = runs.cell == baseline and runs.is_pick
        other = finals.get((runs.dataset, baseline, RAW if is_baseline else runs.postprocess))
        if other and _differ(runs, other):
            yield runs, other


def _measures(study: StudySummary, runs: FinalRuns) -> list[str]:
    """The objectives that the data set can give, and each group's two error rates."""
    measured, groups = runs.first.measures, runs.first.groups
    possible = [m for m in study.objectives if len(groups) > 1 or not METRICS[m].needs_groups]
    of_groups = [group_column(rate, group) for rate in ("fmr", "fnmr") for group in groups]
    return [
        *(name for name in possible if name in measured),
        *(name for name in of_groups if measured.get(name) is not None),
    ]


def comparison_row(
    study: StudySummary,
    finals: Finals,
    wanted: _Wanted,
    family_size: int,
    noise: NoiseCurves,
    floors: MissedFloors,
) -> dict[str, Any]:
    runs, other, metric = wanted
    contrast = contrast_of(runs, other, finals, study.baselines)
    alpha = verdict_alpha(family_size, study.looks)
    missed = floors.get((runs.dataset, runs.label), [])
    # A floor is the baseline's. Against a rival that is less accurate still, it explains no gain.
    is_baseline = other.cell == study.baselines.get(runs.cell)
    is_excused = (
        missed and not is_baseline and contrast.seeds and np.greater(*contrast.means("tmr"))
    )
    theirs = floors.get((other.dataset, other.label), [])
    judged = judge(contrast, metric, alpha, [] if is_excused else missed, theirs)
    return asdict(judged) | {
        "dataset": runs.dataset,
        "label": runs.label,
        "baseline": other.label,
        "cell": runs.cell,
        "postprocess": runs.postprocess,
        "metric": metric,
        "seeds": len(contrast.seeds),
        "fixed": contrast.is_fixed,
        "comparisons": family_size,
        "below_floor": bool(missed),
        "flags": [*judged.flags, *flags_of(study, contrast, metric, judged, noise)],
    }

"""A study's answer in one sentence, for a reader who knows none of fairsweep's terms."""

import math
from typing import Any

import pandas as pd

from analysis.measures.metrics import metric_of
from analysis.results.cell_names import display_name
from analysis.results.columns import RAW
from analysis.results.study_summary import StudySummary
from analysis.verdicts.comparisons import DECLARED, is_testable, seeds_of
from analysis.verdicts.findings import Findings
from analysis.verdicts.flags import NEEDS_GROUP_LABELS
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, UNDECIDED, UNTESTED, WORSE

# What a gain in each differential means, with the rival's name to follow.
_GAINS = {
    "fpd": "spreads its false matches more evenly over the groups than",
    "fnd": "spreads its false non-matches more evenly over the groups than",
}
_NAMES = {
    "tmr": "the true match rate",
    "worst_fmr": "the worst group's false match rate",
    "worst_fnmr": "the worst group's false non-match rate",
}
# One kind of error can pay for the other, so a gain in fairness comes with these.
BESIDE = {"fpd": ("tmr", "fnd", "worst_fnmr"), "fnd": ("tmr", "fpd", "worst_fmr")}
# For one method and for several.
_VERDICTS = {
    BETTER: ("gains too", "gain too"),
    LEVELLED_DOWN: ("is more even, but harms a group", "are more even, but harm a group"),
    WORSE: ("is worse", "are worse"),
    UNDECIDED: ("shows no clear difference", "show no clear difference"),
    UNTESTED: ("has no verdict", "have no verdict"),
}
# A gain in one group's own rate need not be more even.
_LEVELLED_RATE = ("gains, but harms a group", "gain, but harm a group")
_MAX_NAMES = 3


def headline(findings: Findings) -> str:
    """The clearest gain among the claims on the first claim's data set, and how the rest fared."""
    study, rows = findings.study, findings.comparisons
    rows = rows[rows["family"] == DECLARED]
    if not is_testable(rows).any():
        # The conclusion says why, after its notes on synthetic data and on unfinished runs.
        return findings.conclusion[study.synthetic + bool(study.runs_left)]
    claims = len(rows)
    rows = rows[rows["dataset"] == rows["dataset"].iloc[0]]
    gains = rows[rows["verdict"] == BETTER]
    # A trained method leads before a post-processing, and then the largest gain.
    order = gains.assign(
        is_processed=gains["postprocess"] != RAW,
        claim=pd.factorize(gains["metric"] + gains["baseline"])[0],
        size=-(gains["value"] - gains["baseline_value"]).abs(),
    ).sort_values(["is_processed", "claim", "size"])
    lead = (order if len(gains) else rows).iloc[0]
    others = rows[(rows["metric"] == lead.metric) & (rows["baseline"] == lead.baseline)]
    rival, short = display_name(study, lead.baseline), metric_of(lead.metric).short
    # A loss in another claimed measure is part of the answer too.
    losses = rows[(rows["baseline"] == lead.baseline) & (rows["verdict"] == WORSE)]
    losses = losses[losses["metric"] != lead.metric]
    left_out = claims - len(others) - len(losses)
    if len(gains):
        gain, others = _GAINS.get(lead.metric, "does better than"), others.drop(lead.name)
        caveat = ", though it needs group labels at test time" * (
            NEEDS_GROUP_LABELS in lead["flags"]
        )
        first = f"{display_name(study, lead.label)} {gain} {rival}, beyond chance{caveat}"
        first, link = f"{first}: {_changes(findings, lead)}", f"; also against {rival},"
    else:
        first = f"no {'claimed ' * bool(study.cells)}gain over {rival} in {short} is shown"
        link = ":" if others["fixed"].all() else f" with {seeds_of(others)}:"
    clauses = []
    for verdict, words in _VERDICTS.items():
        labels = others.loc[others["verdict"] == verdict, "label"]
        words = _LEVELLED_RATE if verdict == LEVELLED_DOWN and "/" in lead.metric else words
        clauses += [_clause(study, labels, words)] if len(labels) else []
    for metric, own in losses.groupby("metric", sort=False):
        clauses.append(
            f"{_clause(study, own['label'], _VERDICTS[WORSE])} in {metric_of(metric).short}"
        )
    rest = f"{link} {'; '.join(clauses)}" if clauses else ""
    if left_out:
        rest += f" (see below for {left_out} more claim{'s' * (left_out > 1)})"
    return f"On {lead.dataset}, {first}{rest}."


def _clause(study: StudySummary, labels: pd.Series, words: tuple[str, str]) -> str:
    names = [display_name(study, label) for label in labels]
    who = _listed(names) if len(names) <= _MAX_NAMES else str(len(names))
    return f"{who} {words[len(names) > 1]}"


def _changes(findings: Findings, row: Any) -> str:
    """The measure that gained, and those that may have paid for it."""
    before = findings.means_beside(row.dataset, row.baseline, row.label)
    after = findings.means_beside(row.dataset, row.label, row.baseline)
    changes, phrases = (after - before).dropna(), []
    for name in dict.fromkeys([row.metric, *BESIDE.get(row.metric, ["tmr"])]):
        if name not in changes:
            continue
        called = (_NAMES.get(name) or metric_of(name).short) + " goes" * (name == row.metric)
        phrases.append(f"{called} {_from_to(name, before[name], after[name])}")
        # The worst group can gain while another loses.
        of_groups = changes[changes.index.str.startswith(name.removeprefix("worst_") + "/")]
        if name.startswith("worst_") and of_groups.max() > 0 > changes[name]:
            group = of_groups.idxmax()
            change = _from_to(group, before[group], after[group])
            phrases[-1] += f" (but for {group.partition('/')[2]} {change})"
    return _listed(phrases)


def _from_to(measure: str, *values: float) -> str:
    """With two digits of the smaller value. Near 100%, those are digits of the errors."""
    is_rate = measure.partition("/")[0].partition("@")[0].endswith(("tmr", "fmr", "fnmr"))
    sizes = [100 * min(value, 1 - value) if is_rate else value for value in values]
    smallest = min((size for size in sizes if 0 < size < math.inf), default=1)
    decimals = max(1, 1 - math.floor(math.log10(smallest)))
    return "from " + " to ".join(f"{v:.{decimals}{'%' if is_rate else 'f'}}" for v in values)


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

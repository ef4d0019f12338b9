"""A study's answer in one sentence, for a reader who knows none of fairsweep's terms."""

from typing import Any

import pandas as pd

from analysis.measures.metrics import metric_of
from analysis.results.cell_names import display_name
from analysis.results.columns import RAW
from analysis.verdicts.comparisons import DECLARED
from analysis.verdicts.findings import Findings
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, UNDECIDED, WORSE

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
}
_MAX_NAMES = 3


def headline(findings: Findings) -> str:
    """The clearest gain among the claims on the first claim's data set, and how the rest fared."""
    study, rows = findings.study, findings.comparisons
    rows = rows[rows["family"] == DECLARED]
    if rows.empty or rows["seeds"].max() < 2:
        # The conclusion says why, after its notes on synthetic data and on unfinished runs.
        return findings.conclusion[study.synthetic + bool(study.runs_left)]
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
    if len(gains):
        gain, others = _GAINS.get(lead.metric, "does better than"), others.drop(lead.name)
        first = f"{display_name(study, lead.label)} {gain} {rival}, beyond chance"
        first, link = f"{first}: {_changes(findings, lead)}", "; of the other claims,"
    else:
        first, link = (
            f"no claimed gain over {rival} in {short} is shown",
            f" with {lead.seeds} seeds:",
        )
    clauses = []
    for verdict, words in _VERDICTS.items():
        labels = others.loc[others["verdict"] == verdict, "label"]
        if names := [display_name(study, label) for label in labels]:
            who = _listed(names) if len(names) <= _MAX_NAMES else str(len(names))
            clauses.append(f"{who} {words[len(names) > 1]}")
    rest = f"{link} {'; '.join(clauses)}" if clauses else ""
    return f"On {lead.dataset}, {first}{rest}."


def _changes(findings: Findings, row: Any) -> str:
    """The measure that gained, and those that may have paid for it."""
    own = findings.estimates[findings.estimates["dataset"] == row.dataset].dropna(subset="value")
    before, after = (
        own[own["label"] == label].set_index("metric")["value"]
        for label in (row.baseline, row.label)
    )
    changes, phrases = (after - before).dropna(), []
    for name in filter(changes.index.__contains__, (row.metric, *BESIDE.get(row.metric, ()))):
        is_rate = name.partition("/")[0].endswith(("tmr", "fmr", "fnmr"))
        ends = [f"{100 * v[name]:#.3g}%" if is_rate else f"{v[name]:#.2g}" for v in (before, after)]
        verb = " goes" if name == row.metric else ""
        phrases.append(
            f"{_NAMES.get(name) or metric_of(name).short}{verb} from {' to '.join(ends)}"
        )
        if name.startswith("worst_") and name != row.metric:
            # The worst group can gain while another loses.
            of_groups = changes[changes.index.str.startswith(name.removeprefix("worst_") + "/")]
            if len(of_groups) and of_groups.max() > 0 > changes[name]:
                group = of_groups.idxmax()
                ends = [f"{100 * v[group]:#.3g}%" for v in (before, after)]
                phrases[-1] += f" (but for {group.partition('/')[2]} from {' to '.join(ends)})"
    return _listed(phrases)


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

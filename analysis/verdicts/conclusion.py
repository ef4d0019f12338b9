"""A study's answer in a few plain sentences."""

from collections.abc import Iterator

import pandas as pd

from analysis.errors import name_some
from analysis.fronts.front import SYNTHETIC_NOTE, Front
from analysis.measures.metrics import DEPLOYED, format_rate, metric_of
from analysis.results.columns import RAW, REFERENCE, VALIDATION
from analysis.results.study_summary import StudySummary
from analysis.verdicts.comparisons import DECLARED, is_same_model, seeds_of
from analysis.verdicts.contrast import Contrast
from analysis.verdicts.final_runs import FinalRuns, Finals
from analysis.verdicts.flags import NO_EFFECT
from analysis.verdicts.headline import BESIDE
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, UNDECIDED, UNTESTED, WORSE

_DECIDED = [BETTER, WORSE, LEVELLED_DOWN]
_MAX_DECLARED, _MAX_EXPLORATORY = 6, 3
_NAMES = {name: name.upper() for name in ("tmr", "fpd", "fnd")} | {
    f"worst_{rate}": f"worst group's {rate.upper()}" for rate in ("fmr", "fnmr")
}
# A deployed FMR is reported if it is this many times above or below its target.
_OFF_TARGET = 1.25
# Chances of being on the front that are this close differ only by the luck of the resampling.
_CHANCE_NOISE = 0.02
# By data set and label.
_ByLabel = dict[tuple[str, str], FinalRuns]


def conclusion(
    study: StudySummary,
    comparisons: pd.DataFrame,
    estimates: pd.DataFrame,
    front: Front,
    finals: Finals,
) -> list[str]:
    """The declared comparisons first, then exploratory findings, then the front."""
    sentences = [SYNTHETIC_NOTE] if study.synthetic else []
    if study.runs_left:
        sentences.append(f"The study is unfinished, with up to {study.runs_left} run(s) left.")
    if front.points.empty:
        return [*sentences, "No final run has finished, so there is nothing to conclude."]
    if comparisons.empty:
        sentences.append(_why_no_verdict(study))
    elif comparisons.loc[~comparisons["fixed"], "seeds"].max() < 2:
        sentences.append(
            "With one seed, no method can be told from its baseline, since training alone could "
            "explain any difference: a verdict needs two `seeds`, and more find smaller gains."
        )
        sentences += _verdicts(study, comparisons[comparisons["fixed"]], finals)
    else:
        sentences += _verdicts(study, comparisons, finals)
    finished = set(front.points.loc[front.points["role"] == "final", "cell"])
    if not study.runs_left and (lost := [name for name in study.cells if name not in finished]):
        sentences.append(f"No final run finished in {name_some(lost)}.")
    return [*sentences, *_deployed_rates(study, estimates), _front_sentence(front, study)]


def _why_no_verdict(study: StudySummary) -> str:
    if len(study.baselines) == 1:
        return f"The study has one {'cell' if study.cells else 'system'}, so nothing is compared."
    if not study.declared:
        return "The study names no `baseline`, so there are no verdicts."
    if not study.cells:
        return "No system was scored that differs from the baseline, so there are no verdicts."
    return "No cell has final runs that differ from its baseline's, so there are no verdicts."


def _verdicts(study: StudySummary, comparisons: pd.DataFrame, finals: Finals) -> Iterator[str]:
    by_label = {(runs.dataset, runs.label): runs for runs in finals.values()}
    is_declared = comparisons["family"] == DECLARED
    declared, others = comparisons[is_declared], comparisons[~is_declared]
    on_validation = declared.loc[declared["dataset"] == VALIDATION, "metric"].unique()
    is_searched = any(cell.search_trials for cell in study.cells.values())
    if len(on_validation) and (is_searched or len(study.datasets) > 1):
        names = " or ".join(metric_of(name).short for name in on_validation)
        yield (
            f"Claims in {names} are judged on validation, not on a test set. Any search chose its "
            "configurations there, which flatters the cells that searched most."
        )
    for claim in study.declared:
        if is_same_model(claim, finals):
            yield f"{claim.cell} and {claim.against} are one configuration, so have no verdict."
    if unjudged := list(declared.loc[declared["verdict"] == UNTESTED, "label"].unique()):
        yield (
            f"Some verdicts are missing for {name_some(unjudged, 3)}: too few seeds finished, a "
            "measure is undefined, or the other side is below an accuracy floor."
        )
    yield from _decided(declared, by_label, _MAX_DECLARED, "")
    is_idle = comparisons["flags"].map(lambda flags: NO_EFFECT in flags).astype(bool)
    yield from _without_effect(comparisons[is_idle & (comparisons["postprocess"] == RAW)])
    yield from _undecided(
        comparisons[is_declared & (comparisons["verdict"] == UNDECIDED) & ~is_idle]
    )
    # Validation chose the configurations, so it speaks only where no test set does.
    tested = others[others["dataset"] != VALIDATION]
    others = tested if (comparisons["dataset"] != VALIDATION).any() else others
    of_objectives = others[others["metric"].isin(study.objectives)]
    yield from _decided(of_objectives, by_label, _MAX_EXPLORATORY, "Exploratory: ")
    spoken = pd.concat([declared, of_objectives])
    spoken = spoken[spoken["verdict"].isin(_DECIDED)]
    plain = spoken["metric"].map(lambda name: metric_of(name).short)
    if tested_names := list(spoken.loc[spoken["tested"] != plain, "tested"].unique()):
        yield f"These verdicts test the {' and the '.join(tested_names)}."


def _decided(rows: pd.DataFrame, by_label: _ByLabel, most: int, prefix: str) -> Iterator[str]:
    """A sentence for each model with a verdict: gains first, and post-processed methods last."""

    def rank(own: pd.DataFrame) -> tuple[bool, ...]:
        first = own.iloc[0]
        repeats = first["postprocess"] != RAW and first["cell"] != first["baseline"]
        return repeats, (own["verdict"] != BETTER).any(), (own["verdict"] == WORSE).any()

    decided = rows[rows["verdict"].isin(_DECIDED)]
    models = [own for _, own in decided.groupby(["dataset", "label", "baseline"], sort=False)]
    for own in sorted(models, key=rank)[:most]:
        yield prefix + _verdict_sentence(own, by_label)
    if len(models) > most:
        yield f"{prefix}The comparison table has {len(models) - most} more such result(s)."


def _verdict_sentence(rows: pd.DataFrame, by_label: _ByLabel) -> str:
    dataset, label, baseline = rows.iloc[0][["dataset", "label", "baseline"]]
    contrast = Contrast([by_label[dataset, label]], [by_label[dataset, baseline]])

    def change(metric: str) -> str:
        ours, theirs = contrast.means(metric)
        return "undefined" if pd.isna(ours + theirs) else f"{ours:#.3g} against {theirs:#.3g}"

    parts = [
        f"{row.verdict} in {metric_of(row.metric).short} ({row.value:#.3g} against "
        f"{row.baseline_value:#.3g})"
        for row in rows.itertuples()
    ]
    sentences = [f"On {dataset}, against {baseline}, {label} is {' and '.join(parts)}."]
    gains = rows.loc[rows["verdict"] != WORSE, "metric"]
    beside = [name for gain in gains for name in BESIDE.get(gain, ())]
    if beside := [name for name in dict.fromkeys(beside) if name not in set(rows["metric"])]:
        changes = (f"{_NAMES[name]} is {change(name)}" for name in beside)
        sentences.append(f"Its {', '.join(changes)}.")
    return " ".join([*sentences, *dict.fromkeys(flag for own in rows["flags"] for flag in own)])


def _without_effect(rows: pd.DataFrame) -> Iterator[str]:
    for baseline, own in rows.groupby("baseline", sort=False):
        yield (
            f"{name_some(list(own['label'].unique()), 4)} scored exactly as {baseline} did, in "
            "every seed, so the difference between them did nothing in training. `fairsweep try` "
            "shows whether each loss has a gradient."
        )


def _undecided(rows: pd.DataFrame) -> Iterator[str]:
    for (dataset, metric, baseline), own in rows.groupby(
        ["dataset", "metric", "baseline"], sort=False
    ):
        names, described = list(own["label"].unique()), metric_of(metric)
        least, most = own["detectable"].agg(["min", "max"])
        sizes = " to ".join(dict.fromkeys(f"{size:.2g}" for size in (least, most)))
        missed = f"a difference in {own['tested'].iloc[0]} below {sizes}"
        missed = "any difference" if most >= described.bounds[1] else missed
        basis = "on this data" if own["fixed"].all() else f"with {seeds_of(own)}"
        yield (
            f"On {dataset}, {name_some(names, 4)} {'is' if len(names) == 1 else 'are'} not "
            f"distinguishable from {baseline} in {described.short}. "
            f"That does not mean equal: {basis}, the test could miss {missed}"
            f"{', depending on the method' if ' to ' in sizes else ''}."
        )


def _deployed_rates(study: StudySummary, estimates: pd.DataFrame) -> Iterator[str]:
    """Where validation's threshold misses its FMR on a test set, as it would in deployment."""
    target = study.datasets[VALIDATION].fmr if VALIDATION in study.datasets else None
    rows = estimates[(estimates["metric"] == f"{DEPLOYED}fmr") & (estimates["postprocess"] == RAW)]
    said = set()
    for dataset, own in rows.groupby("dataset", sort=False):
        images = study.datasets[dataset].fingerprint
        if target and images not in said:
            said.add(images)
            if not 1 / _OFF_TARGET < own["value"].median() / target < _OFF_TARGET:
                ends = (
                    format_rate(float(f"{end:.2g}")) for end in own["value"].agg(["min", "max"])
                )
                yield (
                    f"The threshold that gives FMR {format_rate(target)} on validation gives "
                    f"{' to '.join(dict.fromkeys(ends))} on {dataset}."
                )


def _front_sentence(front: Front, study: StudySummary) -> str:
    members, points = (own[own["postprocess"] == RAW] for own in (front.members, front.distinct))
    if members.empty:
        return f"No configuration is on the front on {front.chosen_on}."
    is_reference = points["role"] == REFERENCE
    kinds = "confirmed configurations" + " and references" * bool(is_reference.any())
    sentence = (
        f"The front, chosen on {front.chosen_on}, has {len(members)} of the "
        f"{len(points)} {'systems' if is_reference.all() else kinds}."
    )
    if members["front_chance"].isna().all():
        return sentence
    units = "pairs" if study.datasets[front.chosen_on].identities is None else "identities"
    chance = members["front_chance"].max()
    names = list(members.loc[members["front_chance"] >= chance - _CHANCE_NOISE, "label"])
    steadiest = (
        f"member is {names[0]}, which stays"
        if len(names) == 1
        else f"members are {name_some(names, 3)}, which each stay"
    )
    return (
        f"{sentence} Its most stable {steadiest} on it in "
        f"{'about ' * (len(names) > 1)}{chance:.0%} of bootstrap resamples of {units}"
        f"{' and seeds' if front.points['seeds'].max() > 1 else ''}."
    )

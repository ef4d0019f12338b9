"""From a study's results and their evidence to its findings."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import pandas as pd

from analysis.fronts.front import Front, study_fronts
from analysis.fronts.search_front import search_fronts
from analysis.results.columns import RAW
from analysis.results.study_summary import StudySummary
from analysis.verdicts.against_baselines import standings_table
from analysis.verdicts.comparisons import comparisons_table
from analysis.verdicts.conclusion import conclusion
from analysis.verdicts.effects import effects_table
from analysis.verdicts.final_runs import Evidence, Finals, final_runs
from analysis.verdicts.findings import Findings
from analysis.verdicts.flags import NoiseCurves
from analysis.verdicts.floor_check import check_floors
from analysis.verdicts.front_chances import front_chances, hypervolume
from analysis.verdicts.importances import importances_table
from analysis.verdicts.noise_curve import noise_curve
from analysis.verdicts.seed_means import estimates_table, matched_table, pooled_histograms


def analyse(study: StudySummary, results: pd.DataFrame, read: Callable[[str], bytes]) -> Findings:
    """`read` gives the files that `study.evidence` names."""
    evidence = Evidence(study, read)
    finals = final_runs(study, results, evidence)
    baselines = set(study.baselines.values())
    noise = {
        (dataset, cell): noise_curve(runs)
        for (dataset, cell, postprocess), runs in finals.items()
        if cell in baselines and postprocess == RAW
    }
    estimates = estimates_table(finals)
    results, floors = check_floors(study, results, finals)
    fronts = study_fronts(results, study.objectives, study.datasets)
    comparisons = comparisons_table(study, finals, noise, floors)
    standings = standings_table(study, finals, comparisons, noise, floors)
    chances = {
        front.dataset: front_chances(front, finals)
        for front in fronts
        if front.dataset == front.chosen_on
    }
    fronts = [_completed(f, chances.get(f.chosen_on, {}), estimates, noise) for f in fronts]
    return Findings(
        study=study,
        results=results,
        conclusion=conclusion(study, comparisons, estimates, fronts[0], finals),
        warnings=list(dict.fromkeys(_warnings(study, finals, evidence))),
        fronts=fronts,
        search_fronts=search_fronts(results, study.objectives, study.datasets),
        estimates=estimates,
        comparisons=comparisons,
        standings=standings,
        matched=matched_table(finals, pd.concat([comparisons, standings])),
        effects=effects_table(study, finals, comparisons, floors),
        importances=importances_table(study, results),
        histograms={(r.dataset, r.label): pooled_histograms(r) for r in finals.values()},
        unreadable=sorted(evidence.unreadable),
    )


def _completed(
    front: Front,
    chances: Mapping[tuple[str, str], float],
    estimates: pd.DataFrame,
    noise: NoiseCurves,
) -> Front:
    """The front with each point's interval and stability, the noise curve and the hypervolume."""
    points = front.points.copy()
    configurations = zip(points["config"], points["postprocess"], strict=True)
    points["front_chance"] = pd.Series(map(chances.get, configurations), points.index, float)
    own = estimates[estimates["dataset"] == front.dataset]
    for name in front.objectives:
        ends = own[own["metric"] == name].set_index("label")
        for end in ("low", "high"):
            points[f"{name}_{end}"] = points["label"].map(ends[end].to_dict()).astype(float)
    columns = ["baseline", "noise", *front.objectives]
    curves = [
        curve[columns].dropna()
        for (dataset, _), curve in noise.items()
        if dataset == front.dataset and set(columns) <= set(curve)
    ]
    joined = pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=columns)
    return replace(front, points=points, noise=joined, hypervolume=hypervolume(front))


def _warnings(study: StudySummary, finals: Finals, evidence: Evidence) -> Iterator[str]:
    yield from study.warnings
    for name in study.datasets:
        # The best model has the fewest errors, and so the most to be warned of.
        assessments = [a for r in finals.values() if r.dataset == name for a in r.by_seed.values()]
        if assessments:
            best = max(assessments, key=lambda each: each.measures["tmr"] or 0)
            yield from best.warnings_for(name)
    if failed := sum(run.error is not None for run in study.runs):
        yield f"{failed} run(s) failed, and are in no mean and on no front."
    if evidence.unreadable:
        yield (
            f"{len(evidence.unreadable)} evidence file(s) are missing or damaged, so their runs "
            "are left out of the intervals. Run the sweep again to score them anew."
        )

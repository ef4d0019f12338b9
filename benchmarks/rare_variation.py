"""Whether MvCoM gives a planted rare variation larger residuals, and lowers its error.

    python -m benchmarks.rare_variation [STUDY] [--output DIR] [--set KEY=VALUE]...

Runs or resumes the study, examples/rare_variation.yaml by default, with one more cell: an oracle
that gives covered faces 0.3 more margin. Errors are counted at the study's one threshold, on the
test set's pairs that have a covered face (rare) or none (common). A cell's controls are the class
margin only, the exact form and, if there is one, the cell of the same name followed by "shuffled".
"""

import argparse
import io
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from analysis.protocols.base import unit_rows
from analysis.results.residual_curves import mean_residuals
from orchestrator.console import show_log
from orchestrator.driver import Outcome, run_study
from orchestrator.planning.plan import Trial
from orchestrator.store.trial_folder import TrialFolder, embeddings_name
from search_spaces.study import load_study

STUDY = Path(__file__).parents[1] / "examples/rare_variation.yaml"
BASELINE, EXACT = "Class margin only", "Exact"
ORACLE = (
    "variants.Oracle={meta: {name: 'benchmarks.rare_oracle:Oracle', variations: [occluded], "
    "max_residual: 0.3}}"
)


def measure(outcome: Outcome, trial: Trial) -> dict[str, float | str]:
    images = outcome.plan.study.data.evaluation["covered"].images
    name = embeddings_name(len(trial.state.epochs), images.pixels_id)
    unit = unit_rows(np.load(io.BytesIO(TrialFolder(outcome.files, trial.recipe.id).read(name))))
    identity, covered = images.labels.identity, np.asarray(images.columns["occluded"] == "yes")
    group = images.labels.group
    left, right = np.nonzero(np.triu(group[:, None] == group, 1))
    threshold = trial.value("threshold", "covered")
    assert threshold is not None
    matched = (unit @ unit.T)[left, right] >= threshold
    mated, rare = identity[left] == identity[right], covered[left] | covered[right]
    curves = [epoch.curves for epoch in trial.state.epochs]
    residuals = {row["class"]: row["residual"] for row in mean_residuals(curves)}
    return {
        "cell": trial.cell,
        "seed": trial.number,
        "FNMR rare": 1 - matched[mated & rare].mean(),
        "FNMR common": 1 - matched[mated & ~rare].mean(),
        "FMR rare": matched[~mated & rare].mean(),
        "residual rare": residuals.get("yes", 0.0),
        "residual common": residuals.get("no", 0.0),
        "classifier accuracy": curves[-1].get("classifier_accuracy/occluded", np.nan),
    }


def with_interval(differences: pd.Series) -> str:
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():+.4f} (95% t interval over seeds {low:+.4f} to {high:+.4f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", type=Path, default=STUDY)
    parser.add_argument("--output")
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    options = parser.parse_args()
    show_log()
    outcome = run_study(load_study(options.study, [ORACLE, *options.overrides], options.output))
    table = pd.DataFrame(measure(outcome, trial) for trial in outcome.plan.trials())
    table = table.set_index(["cell", "seed"])
    print("\nSynthetic faces. Means over seeds:")
    print(table.groupby("cell", sort=False).mean().round(4).to_string())
    cells = list(outcome.plan.cells)
    for cell in [name for name in cells if name != BASELINE and not name.endswith("shuffled")]:
        own = table.loc[cell]
        gap = own["residual rare"] - own["residual common"]
        if gap.any():
            print(f"{cell}: residual, rare minus common: {with_interval(gap)}")
        controls = (BASELINE, EXACT, f"{cell} shuffled")
        for control in [name for name in controls if name in cells and name != cell]:
            for error in ("FNMR rare", "FNMR common"):
                change = own[error] - table.loc[control][error]
                print(f"{cell}: {error} minus that of {control}: {with_interval(change)}")


if __name__ == "__main__":
    main()

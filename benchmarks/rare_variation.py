"""Whether MvCoM gives a planted rare variation larger residuals, and lowers its error.

    python -m benchmarks.rare_variation [--output DIR] [--set KEY=VALUE]...

Runs or resumes examples/rare_variation.yaml, with two more cells: ten times larger residuals, and
an oracle that gives covered faces 0.3 more margin. A class's error is the FNMR, at the study's
one threshold, of the test set's mated pairs that have a covered face (rare) or none (common).
"""

import argparse
import io
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from analysis.protocols.base import unit_rows
from analysis.residuals import mean_residuals
from orchestrator.console import show_log
from orchestrator.driver import Outcome, run_study
from orchestrator.plan import Trial
from orchestrator.store.trial_folder import TrialFolder, embeddings_name
from search_spaces.study import load_study

STUDY = Path(__file__).parents[1] / "examples/rare_variation.yaml"
MORE_VARIANTS = [
    "variants.Larger residuals={meta.lr: 0.3, meta.max_residual: 0.3}",
    "variants.Oracle={meta: {name: 'benchmarks.rare_oracle:Oracle', variations: [occluded], "
    "max_residual: 0.3}}",
]


def measure(outcome: Outcome, trial: Trial) -> dict[str, float | str]:
    images = outcome.plan.study.data.evaluation["covered"].images
    name = embeddings_name(len(trial.state.epochs), images.pixels_id)
    unit = unit_rows(np.load(io.BytesIO(TrialFolder(outcome.files, trial.recipe.id).read(name))))
    identity, covered = images.labels.identity, np.asarray(images.columns["occluded"] == "yes")
    left, right = np.nonzero(np.triu(identity[:, None] == identity, 1))
    missed = (unit[left] * unit[right]).sum(1) < trial.value("threshold", "covered")
    rare, curves = covered[left] | covered[right], [e.curves for e in trial.state.epochs]
    residuals = {row["class"]: row["residual"] for row in mean_residuals(curves)}
    return {
        "cell": trial.cell,
        "seed": trial.number,
        "FNMR rare": missed[rare].mean(),
        "FNMR common": missed[~rare].mean(),
        "residual rare": residuals.get("yes", 0.0),
        "residual common": residuals.get("no", 0.0),
        "classifier accuracy": curves[-1].get("classifier_accuracy/occluded", np.nan),
    }


def with_interval(differences: pd.Series) -> str:
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():+.4f} (95% t interval over seeds {low:+.4f} to {high:+.4f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output")
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    options = parser.parse_args()
    show_log()
    outcome = run_study(load_study(STUDY, MORE_VARIANTS + options.overrides, options.output))
    table = pd.DataFrame(measure(outcome, trial) for trial in outcome.plan.trials())
    table = table.set_index(["cell", "seed"])
    print("\nSynthetic faces. Means over seeds:")
    print(table.groupby("cell", sort=False).mean().round(4).to_string())
    controls = ("Class margin only", "Shuffled residuals")
    for cell in [name for name in outcome.plan.cells if name not in controls]:
        own = table.loc[cell]
        gap = own["residual rare"] - own["residual common"]
        if gap.any():
            print(f"{cell}: residual, rare minus common: {with_interval(gap)}")
        for control in controls:
            change = own["FNMR rare"] - table.loc[control]["FNMR rare"]
            print(f"{cell}: rare FNMR minus that of {control}: {with_interval(change)}")


if __name__ == "__main__":
    main()

"""Trains the recipes of curves.yaml as a sweep's workers do, and collects their loss curves.

    python -m tests.released.curves      adds the curves of recipes that curves.json lacks

The curves are stored by recipe id, and a stored one is never replaced: a change that moves a
curve must change the id too, by raising a revision.
"""

import json
import sys
import tempfile
from pathlib import Path

from orchestrator.jobs.job import Job, Workspace
from orchestrator.jobs.run import run_job
from orchestrator.store.files import Files
from orchestrator.store.trial_folder import TrialFolder
from search_spaces.study import load_study
from tests.released.support import AS_RELEASED
from tests.support import join_two_ranks, run_two_ranks
from trainers.worker import Worker

STUDY, STORED = (Path(__file__).with_name(name) for name in ("curves.yaml", "curves.json"))
# A cell, its number of workers and its `--set` assignments.
CASES = [
    ("ArcFace", 1, []),
    ("DeSCon", 1, []),
    ("MvCoM", 1, AS_RELEASED),
    ("Staged", 1, AS_RELEASED),
    ("DeSCon", 2, []),
    ("Staged", 1, []),
    ("MvCoM", 1, []),
]


def _recipes(study, cell):
    recipe = study.cell(cell).recipe({}, 0)
    return [recipe.stage, recipe] if recipe.stage else [recipe]


def _train(study, cell, folder, worker):
    workspace = Workspace(Files(str(folder)), study.data, STUDY.parent)
    for recipe in _recipes(study, cell):
        run_job(Job(recipe, recipe.settings["epochs"], ()), workspace, worker)


def train_curves(cell, workers, folder, overrides=()):
    """Each epoch's mean losses and last rate, for the cell's run and any stage before it."""
    study = load_study(STUDY, overrides)
    if workers == 1:
        _train(study, cell, folder, Worker())
    else:
        run_two_ranks("tests.released.curves", folder, cell, *overrides)
    curves = {}
    for recipe in _recipes(study, cell):
        epochs = TrialFolder(Files(str(folder)), recipe.id).state().epochs
        names = [name for name in epochs[0].curves if name.endswith("loss") or name == "lr"]
        curves[f"{cell} on {workers}: {recipe.id}"] = {
            name: [float(f"{epoch.curves[name]:.7g}") for epoch in epochs] for name in names
        }
    return curves


def _store():
    stored, found = json.loads(STORED.read_text()), {}
    for cell, workers, overrides in CASES:
        with tempfile.TemporaryDirectory() as folder:
            found |= train_curves(cell, workers, Path(folder), overrides)
    kept = {run: stored.get(run, curves) for run, curves in found.items()}
    STORED.write_text(json.dumps(kept, indent=1) + "\n")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        _store()
    else:
        with join_two_ranks() as (rank, folder, (cell, *overrides)):
            _train(load_study(STUDY, overrides), cell, folder, Worker(rank=rank, count=2))

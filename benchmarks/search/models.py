"""Trains the recorded configurations again, for embeddings that the record lacks."""

from pathlib import Path

import numpy as np

from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import Embeddings
from analysis.protocols.labels import Labels, Rows
from analysis.results.columns import VALIDATION
from analysis.uncertainty.assessment import Assessment
from benchmarks.search.recorded import EPOCHS, TEST, data_folder, settings_of
from search_spaces.study import Study
from testbed.studies import study_of, training_of
from trainers.embed import embed
from trainers.identifiers import digest
from trainers.worker import Worker

HELD_OUT = 0.3


def study_for(config: int) -> Study:
    faces = data_folder() / "faces"
    data = {"train": str(faces / "train"), "test": {TEST: str(faces / "test")}}
    trial = {"backbone": "tiny", "image_size": 16, "epochs": EPOCHS, "sampler": "mated"}
    trial |= {"head": "arcface", "head.scale": 16} | settings_of(config)
    return study_of({"data": data | {VALIDATION: HELD_OUT}, "trial": trial, "fmr": 1e-2})


def embeddings_of(config: int, folder: Path) -> dict[str, Embeddings]:
    """By data set. A model is trained once, and its embeddings are kept in `folder`."""
    path = folder / f"{config}.npz"
    if not path.exists():
        study, worker = study_for(config), Worker()
        training = training_of(study, worker)
        while training.epoch < EPOCHS:
            training.run_epoch()
        sets = study.data.evaluation
        validation, test = (
            embed(training.backbone, sets[name].images, worker) for name in (VALIDATION, TEST)
        )
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, validation=validation, test=test)
    with np.load(path) as stored:
        return dict(stored)


def assessed(config: int, folder: Path, labels: Labels, rows: Rows, fmr: float) -> Assessment:
    """On all pairs of these validation images. The bootstrap is slow, so `folder` keeps it too."""
    path = folder / f"{config}-{digest(rows.tolist(), fmr)}.evidence"
    if not path.exists():
        embeddings = embeddings_of(config, folder)[VALIDATION][rows]
        path.write_bytes(AllPairs().score(embeddings, labels.take(rows), fmr).assess().to_bytes())
    return Assessment.from_bytes(path.read_bytes())

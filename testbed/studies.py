"""A study from its keys, and its training one step at a time."""

import itertools
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from search_spaces.study import Study, load_study
from trainers.loop import Training
from trainers.worker import Worker


def study_of(keys: Mapping[str, Any]) -> Study:
    """Paths in the keys must be absolute. A study that is run needs an `output`."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "study.yaml")).write_text(json.dumps(keys))
        return load_study(path)


def training_of(study: Study, worker: Worker) -> Training:
    return Training(study.cells[0].recipe({}, 0), study.data, worker)


def stepper(training: Training) -> Callable[[], object]:
    """Takes the next step each time that it is called, on one batch that is on the device."""
    batches, numbers = training.begin_epoch(range(1000)), itertools.count()
    images, batch = next(batches)
    return lambda: training.step(next(numbers), images, batch, 0.01)

"""Tiny studies, components and batches for the trainers' tests."""

import io
import json
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from search_spaces.study import load_study
from testbed.studies import training_of
from trainers import registry
from trainers.assembly import Assembly
from trainers.backbones.base import Backbone
from trainers.component import Batch
from trainers.loop import Training
from trainers.worker import Worker

torch.set_num_threads(1)

TINY_STUDY = Path(__file__).with_name("tiny.yaml")
PLAIN_BACKBONE = f"{__name__}:PlainBackbone"
META_SET = "data.meta={format: synthetic, identities: 12}"


class PlainBackbone(Backbone):
    """Has no BatchNorm, so a sample's embedding does not depend on the rest of its batch."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.convolution = nn.Conv2d(3, 4, 3, padding=1)
        self.projection = nn.Linear(4 * context.image_size**2, settings.embedding_size)

    def trunk(self, images):
        return self.convolution(images).tanh()

    def neck(self, feature_map):
        return self.projection(feature_map.flatten(1))


def tiny_study(trial=None, *more):
    """The study in tiny.yaml, with trial settings replaced by dotted key."""
    overrides = [f"trial.{key}={json.dumps(value)}" for key, value in (trial or {}).items()]
    return load_study(TINY_STUDY, [*more, *overrides])


def make_training(trial=None, seed=0, **worker):
    study = tiny_study(trial)
    return Training(study.cells[0].recipe({}, seed), study.data, Worker(**worker))


def meta_study(trial=None, *more):
    """With MvCoM on the paper's four variations."""
    trial = {"meta": "mvcom", "augment": ["flip", "blur", "occlusion"], **(trial or {})}
    return tiny_study(trial, META_SET, *more)


def make_meta_training(trial=None, **worker):
    study = meta_study(trial)
    return training_of(study, Worker(**worker))


_STUDY = tiny_study()
TRAIN_IMAGES = _STUDY.data.train
_CONTEXT = Assembly(_STUDY.cells[0].settings({}), _STUDY.data).context


def make_context(sizes=None, **fields):
    """The tiny study's context. `sizes` lists, for each group, its identities' image counts."""
    if sizes is not None:
        fields |= {
            "group_names": tuple(f"g{group}" for group in range(len(sizes))),
            "identity_sizes": np.concatenate(sizes).astype(np.int64),
            "identity_groups": np.arange(len(sizes), dtype=np.int32).repeat(list(map(len, sizes))),
        }
    return replace(_CONTEXT, **fields)


def build(kind, name, context=None, **settings):
    component = registry.find(kind, name)
    torch.manual_seed(0)
    return component(component.Settings(**settings), context or make_context())


def built_in(kind):
    return [component.name for component in registry.KINDS[kind].built_in]


def make_batch(identity, group):
    return Batch(torch.as_tensor(identity).long(), torch.as_tensor(group).long(), {})


_MODELS = tempfile.TemporaryDirectory()


@cache
def model_file(seed=0):
    """An untrained `tiny` for the tiny study, as a file from elsewhere."""
    path = Path(_MODELS.name, f"tiny-{seed}.pt")
    # Random weights depend on the type, and every process must get the same ones.
    with _default_dtype(torch.float32):
        torch.save(make_training(seed=seed).backbone.saved_weights(), path)
    return str(path)


def pretrained(frozen, **more):
    return {"name": "pretrained", "model": model_file(), "frozen": frozen, **more}


def watch_embeddings(training, watcher):
    """Call `watcher` with each pass's embeddings. What it returns, if anything, replaces them."""
    neck = training.backbone.neck

    def watched(feature_map):
        features = neck(feature_map)
        replacement = watcher(features)
        return features if replacement is None else replacement

    training.backbone.neck = watched


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def checkpoints_of_an_epoch(training):
    """Train to the epoch's end. Returns its curves, and a checkpoint from between any two steps."""
    checkpoints = []
    curves = training.run_epoch(lambda: checkpoints.append(through_a_file(training.state_dict())))
    return curves, checkpoints


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@contextmanager
def _default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def float64():
    return _default_dtype(torch.float64)

"""How well MvCoM's cheap forms agree with the exact form's mean gradient of the margins.

    python -m benchmarks.meta_agreement [--seeds 10] [--set meta.momentum=0.7]...

Each form trains a tiny network on synthetic faces. At some of its steps the exact form is run too,
on the same weights, batch and classifiers, with many random pools. Their mean is the reference.
The form's own gradient is compared with it, and so are single exact steps on further pools.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import yaml
from scipy import stats
from torch import Tensor

from testbed.studies import study_of
from trainers.loop import Training
from trainers.meta.base import Epoch
from trainers.meta.form import LAGGED, MIXED, PER_VARIATION, POOL, POOL_MULTIPLES
from trainers.meta.look_ahead import Direction, LookAhead, weighted_sum
from trainers.meta.mvcom import MvCoM
from trainers.meta.per_variation import PerVariation
from trainers.step import Step, named_batch
from trainers.worker import Worker

DATA = {"train": "synthetic", "validation": 0.3, "meta": 0.15}
TRIAL = {
    "backbone": "tiny",
    "image_size": 24,
    "batch_size": 128,
    "epochs": 8,
    "optimizer.lr": 0.03,
    "augment": ["flip", "blur", "occlusion"],
    "head": {"name": "cosface", "scale": 16},
    "meta": {"name": "mvcom", "warmup": 3},
}
REFERENCE_POOLS, SINGLE_POOLS = 8, 2
STEPS_BETWEEN_COMPARISONS = 8


class Witness:
    """Stands between an MvCoM and its form, and notes how each compared step agrees."""

    def __init__(self, meta: MvCoM) -> None:
        self.cosines: list[tuple[float, float]] = []
        self._steps = 0
        defaults = {
            "form": PER_VARIATION,
            "batch_size": None,
            "pool": POOL_MULTIPLES[PER_VARIATION],
        }
        settings = meta.settings.model_copy(update=defaults)
        self._exact = PerVariation(settings, meta.context.batch_size, meta.classifiers)
        gradients, before_epoch = meta.form.gradients, meta.before_epoch

        def open_pools(epoch: Epoch) -> None:
            before_epoch(epoch)
            assert epoch.meta is not None
            size, names = self._exact.pool_size, self._exact.names
            self._pools = epoch.meta.feed_evenly(100, size, names, ("witness", epoch.steps.start))

        def compared(step: Step, offset: Tensor, inner_lr: Tensor, weights: Tensor) -> Tensor:
            found = gradients(step, offset, inner_lr, weights)
            self._steps += 1
            if self._steps % STEPS_BETWEEN_COMPARISONS == 0:
                self._compare(found[0], step, LookAhead(step, offset, inner_lr))
            return found

        vars(meta)["before_epoch"], vars(meta.form)["gradients"] = open_pools, compared

    def _directions(self, step: Step, look: LookAhead) -> Iterator[Direction]:
        return self._exact.directions(
            replace(step, prepared=named_batch(POOL, next(self._pools))), look
        )

    def _compare(self, found: Tensor, step: Step, look: LookAhead) -> None:
        def exact(pools: int) -> Tensor:
            """Each variation's mean gradient over so many pools, as [variations, B]."""
            by_variation = zip(*(self._directions(step, look) for _ in range(pools)), strict=True)
            means = (weighted_sum(each, torch.ones(pools) / pools) for each in by_variation)
            return torch.stack([look.gradient(mean) for mean in means])

        singles = torch.stack([exact(1) for _ in range(SINGLE_POOLS)])
        # The exact form divides each variation's gradient by its RMS in a single step.
        rms = singles.square().mean((0, 2)).sqrt()[:, None]
        reference = (exact(REFERENCE_POOLS) / rms).sum(0)
        cosines = torch.cosine_similarity(
            torch.cat([found[None], (singles / rms).sum(1)]), reference
        )
        self.cosines.append((cosines[0].item(), cosines[1:].mean().item()))


def agreement(trial: dict[str, Any], seed: int) -> list[tuple[float, float]]:
    study = study_of({"data": DATA, "trial": trial, "fmr": 0.01})
    training = Training(study.cells[0].recipe({}, seed), study.data, Worker())
    assert isinstance(training.meta, MvCoM)
    witness = Witness(training.meta)
    for _ in range(trial["epochs"]):
        training.run_epoch()
    return witness.cosines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--forms", nargs="+", default=[MIXED, LAGGED], choices=[MIXED, LAGGED])
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    options = parser.parse_args()
    torch.set_num_threads(1)
    pairs = (override.split("=") for override in options.overrides)
    changes = {key: yaml.safe_load(value) for key, value in pairs}
    print(f"{'Cosine':10}{'the form':>10}{'one exact step':>16}   difference (95% t over seeds)")
    for form in options.forms:
        trial = TRIAL | {"meta.form": form} | changes
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        own, single = np.array([np.mean(agreement(trial, seed), axis=0) for seed in seeds]).T
        low, high = stats.ttest_rel(own, single).confidence_interval()
        difference = f"{(own - single).mean():+.2f} ({low:+.2f} to {high:+.2f})"
        print(f"{form:10}{own.mean():10.2f}{single.mean():16.2f}   {difference}", flush=True)


if __name__ == "__main__":
    main()

"""What a MvCoM step costs, beside a plain step and beside a double-backward version.

    python -m benchmarks.meta_step                      # IResNet50 on a GPU, IResNet18 on a CPU
    python -m benchmarks.meta_step --backbone tiny --image-size 32 --batch-size 128

Every row runs the product's own step on the same batch: mining, classifiers and real update
included. The double-backward row differs only in how the margins' gradient is computed.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from benchmarks.measuring import Rounds, Work
from testbed.studies import stepper, study_of, training_of
from trainers.loop import Training
from trainers.meta.look_ahead import LookAhead
from trainers.meta.mvcom import MvCoM
from trainers.meta.per_variation import PerVariation
from trainers.objective import Adjustment
from trainers.step import Step
from trainers.worker import Worker

PLAIN = "plain step"
TEXTBOOK, FORWARD_MODE = "1 variation, exact: double backward", "1 variation, exact: one JVP"


class DoubleBackward(LookAhead):
    """The textbook way: keep the pseudo-update's graph, and differentiate through it."""

    def __init__(self, step: Step, margin: Tensor, inner_lr: Tensor, neck_only: bool) -> None:
        self._step, self._margin = step, margin.detach().requires_grad_()
        weights = {name: p for name, p in step.network.named_parameters() if p.requires_grad}
        loss = step.objective(step.features, step.batch, Adjustment(self._margin))["loss"]
        gradient = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        self._moved = {
            n: w - inner_lr * g for (n, w), g in zip(weights.items(), gradient, strict=True)
        }

    def direction(self, inputs: Tensor, meta_loss: Callable[[Tensor], Tensor]) -> Any:
        with self._step.network.evaluating():
            return meta_loss(functional_call(self._step.network, self._moved, (inputs,)).float())

    def gradient(self, direction: Any) -> Tensor:
        return torch.autograd.grad(direction, self._margin, retain_graph=True)[0]


def rows() -> dict[str, dict[str, Any] | None]:
    exact = {"form": "per_variation"}
    one = {**exact, "variations": ["group"], "pool": 1}
    return {
        PLAIN: None,
        "4 variations, mixed (the default)": {},
        "4 variations, lagged": {"form": "lagged"},
        "4 variations, per_variation": exact,
        TEXTBOOK: one,
        FORWARD_MODE: one,
    }


def make_training(options: argparse.Namespace, meta: dict[str, Any] | None) -> Training:
    trial = {
        "backbone": options.backbone,
        "image_size": options.image_size,
        "batch_size": options.batch_size,
        "augment": ["flip", "blur", "occlusion"],
        "head": {"name": "cosface", "scale": 16, "margin": 0.2},
        "meta": None if meta is None else {"name": "mvcom", "warmup": 0, **meta},
    }
    data = {"train": {"format": "synthetic", "identities": 400}, "meta": 0.3}
    study = study_of({"data": data, "trial": trial})
    # Uncompiled, since compiled code cannot be differentiated twice.
    worker = Worker(torch.device(options.device), compile=False)
    return training_of(study, worker)


def peak_megabytes(work: Callable[[], object], device: str) -> float:
    """The most memory that tensors take during a step, beyond what they took before it."""
    if device == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events)) / 1e6


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if on_gpu else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--backbone", default="iresnet50" if on_gpu else "iresnet18")
    parser.add_argument("--image-size", type=int, default=112 if on_gpu else 32)
    parser.add_argument("--batch-size", type=int, default=256 if on_gpu else 32)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rows", type=int, choices=range(2, 6), help="run only the first few")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True

    work: dict[str, Work] = {}
    memory = {}
    for name, meta in list(rows().items())[: options.rows]:
        training = make_training(options, meta)
        if name == TEXTBOOK:
            assert isinstance(training.meta, MvCoM)
            assert isinstance(training.meta.form, PerVariation)
            training.meta.form.look_ahead = DoubleBackward
        step = stepper(training)
        work[name] = step, 1
        step()
        memory[name] = peak_megabytes(step, options.device)
    rounds = Rounds(work, options.repeats, 1, options.device)
    print(f"{options.backbone}, {options.image_size} pixels, batch {options.batch_size}, ", end="")
    print(f"{training.worker.describe()}; median of {options.repeats}")
    print(f"{'':44}{'ms':>8}{'peak MB':>9}{'x plain':>9}")
    for name in work:
        milliseconds = 1000 * rounds.median(name)
        print(f"{name:44}{milliseconds:8.0f}{memory[name]:9.0f}{rounds.ratio(name, PLAIN)}")
    if FORWARD_MODE in work:
        print(f"{'double backward over one JVP':61}{rounds.ratio(TEXTBOOK, FORWARD_MODE)}")


if __name__ == "__main__":
    main()

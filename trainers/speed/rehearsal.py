"""Takes a few steps on a throw-away copy of a training, and notes what they computed."""

import copy
import gc
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from trainers.component import Batch
from trainers.data.study_data import StudyData
from trainers.frozen_embeddings import Shelf
from trainers.loop import Training
from trainers.pulse import Pulse
from trainers.recipe import Recipe
from trainers.speed.paths import GRAPH, Path
from trainers.speed.replay import WARM_UP_STEPS
from trainers.worker import Worker

# Each quantity's value after each step.
Trace = dict[str, list[Tensor]]
UPDATE = "update"
_ENTRIES_PER_TENSOR = 4096
# Training starts float16's loss scale far higher, and skips steps until it has come down.
_LOSS_SCALES = (256.0, 1.0)


class FellBackError(Exception):
    """The steps did not run on the path that was asked for."""


@dataclass(frozen=True)
class _Solo(Worker):
    """A rank that plays the others' parts too, so that its failure leaves none of them waiting.

    Shapes are those of the real run, which can therefore use the code that is compiled here.
    """

    salt: int = 0

    def seed(self, seed: int) -> None:
        super().seed(seed ^ self.salt)

    def gather(self, shard: Tensor) -> Tensor:
        shard = shard.to(torch.promote_types(shard.dtype, torch.float32))
        if self.count == 1:
            return shard
        # Rolled, since equal embeddings would tie wherever a loss mines its pairs.
        shifts = (rank - self.rank for rank in range(self.count))
        return torch.cat([shard.detach().roll(shift, -1) if shift else shard for shift in shifts])

    def start_average(self, tensors: Sequence[Tensor]) -> Callable[[], None]:
        """Its own values stand for the mean."""
        return lambda: None

    def copy_from_first(self, tensors: Sequence[Tensor]) -> None:
        """And for rank 0's."""


@dataclass(frozen=True)
class Rehearsal:
    """The same steps from the same state, on any path. The state itself is only read."""

    recipe: Recipe
    data: StudyData
    shelf: Shelf | None
    """A frozen backbone needs one, so that every path is fed the same embeddings."""
    state: dict[str, Tensor]
    """Of a `Training.model`."""
    steps: int

    def run(self, worker: Worker, jitter: float = 0.0) -> Trace:
        """With `jitter`, each weight is off by up to that share, and random layers draw anew."""
        own = {field.name: getattr(worker, field.name) for field in fields(Worker)}
        own |= {"notices": [], "compile_errors": [], "graph_errors": [], "pulse": Pulse()}
        for scale in _LOSS_SCALES:
            free_memory(worker.device)
            solo = _Solo(**own, salt=int(jitter > 0))
            with torch.random.fork_rng([worker.device] if worker.device.type == "cuda" else []):
                trace, has_overflowed = self._take_steps(solo, worker.pulse, jitter, scale)
            if not has_overflowed:
                break
        return trace

    def _take_steps(
        self, worker: Worker, pulse: Pulse, jitter: float, scale: float
    ) -> tuple[Trace, bool]:
        training = self._copy(worker, jitter, scale)
        parts = {"backbone": training.backbone, "head": training.objective}
        weights = [each for part in parts.values() for each in part.parameters()]
        start = [each.detach().to("cpu", copy=True) for each in weights]
        trace: Trace = defaultdict(list)
        with closing(self._batches(training)) as batches:
            for taken, (number, images, batch) in enumerate(batches):
                before = {name: _sample(part.parameters()) for name, part in parts.items()}
                statistics = _sample(training.model.buffers())
                # The rate changes with each step, which exposes one that is frozen into a graph.
                lr = self.recipe.settings["optimizer.lr"] / 4 ** (taken % 2)
                trace["loss"].append(_sample(training.step(number, images, batch, lr).values()))
                if reasons := worker.compile_errors + worker.graph_errors:
                    raise FellBackError(reasons[0])
                for name, part in parts.items():
                    update = _sample(part.parameters()) - before[name]
                    trace[f"{name}'s gradient"].append(_sample(map(_gradient, part.parameters())))
                    trace[f"{name}'s {UPDATE}"].append(update)
                    trace[f"{name}'s step size"].append(update.norm())
                trace["running statistics"].append(_sample(training.model.buffers()) - statistics)
                # Two correct paths soon drift apart, so every step starts from the same weights.
                with torch.no_grad():
                    for weight, value in zip(weights, start, strict=True):
                        weight.copy_(value)
                pulse.blocks += 1
        # Scoring has compiled code of its own.
        with torch.no_grad(), worker.autocast():
            embeddings = _sample([training.backbone.eval()(images)])
        # So few steps leave BatchNorm's statistics unsettled, and then float16 may overflow.
        if worker.dtype != torch.float16 or embeddings.isfinite().all():
            trace["embeddings"].append(embeddings)
        return dict(trace), training.scaler.is_enabled() and training.scaler.get_scale() < scale

    def _copy(self, worker: Worker, jitter: float, scale: float) -> Training:
        training = Training(self.recipe, self.data, worker, self.shelf)
        # Tensors are copied in, but a component's extra state may be kept as it is given.
        state = {k: v if torch.is_tensor(v) else copy.deepcopy(v) for k, v in self.state.items()}
        training.model.load_state_dict(state)
        training.scaler = torch.amp.GradScaler(
            worker.device.type, scale, enabled=training.scaler.is_enabled()
        )
        # A meta-learner's warm-up is over by then.
        training.epoch = self.recipe.settings["epochs"] - 1
        for layer in training.model.modules():
            # The mask depends on the kernel that draws it, and so on the path.
            if isinstance(layer, nn.Dropout):
                layer.p = 0.0
        with torch.no_grad():
            for weight in training.model.parameters() if jitter else ():
                weight.mul_(torch.empty_like(weight).uniform_(1 - jitter, 1 + jitter))
        return training

    def _batches(self, training: Training) -> Generator[tuple[int, Tensor, Batch], None, None]:
        """The epoch's first batches with their steps' numbers. A short epoch begins again."""
        left, steps = self.steps, training.epoch_steps
        while left:
            with closing(training.begin_epoch(steps)) as batches:
                for number, (images, batch) in zip(steps[:left], batches, strict=False):
                    yield number, images, batch
            left -= len(steps[:left])


def steps_for(paths: Sequence[Path]) -> int:
    """A graph is warmed up and recorded first, and only then replayed on new values."""
    return WARM_UP_STEPS + 3 if GRAPH in paths else 3


def free_memory(device: torch.device) -> None:
    """Of trainings that are no longer used. Compiled blocks refer to themselves."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()


def _gradient(weight: Tensor) -> Tensor:
    return weight.new_zeros(()).expand_as(weight) if weight.grad is None else weight.grad


def _sample(tensors: Iterable[Tensor]) -> Tensor:
    """Evenly spaced entries of each tensor, as one vector on the CPU."""
    # An odd stride does not keep hitting the same few columns.
    parts = [t.detach().flatten()[:: t.numel() // _ENTRIES_PER_TENSOR | 1] for t in tensors]
    return torch.cat([torch.zeros(0), *(part.cpu().double() for part in parts)])

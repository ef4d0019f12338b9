"""Keeps the ranks' copies of a model equal, and sends only what differs between them.

Each rank's backbone sees its own shard, so its gradients differ, and are averaged in every step.
The objective sees the whole batch on every rank, so its gradients, the class centres' among them,
are equal already. BatchNorm's running statistics differ, but training does not read them, and the
mean of the ranks' moving averages is the moving average of their means. So those two can wait.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trainers.worker import Worker

# As in PyTorch's DistributedDataParallel.
BUCKET_BYTES = 25 * 2**20
STEPS_PER_SYNC = 100


class Replicas:
    def __init__(self, backbone: nn.Module, objective: nn.Module, worker: Worker) -> None:
        self._backbone, self._objective, self._worker = backbone, objective, worker
        # The backward pass reaches the last layers first.
        self._buckets = _buckets([p for p in backbone.parameters() if p.requires_grad][::-1])

    @contextmanager
    def averaging_gradients(self) -> Iterator[None]:
        """Around a backward pass: sends each bucket as soon as its gradients are there."""
        if self._worker.count == 1:
            yield
            return
        arrived: Counter[int] = Counter()
        sent: list[Callable[[], None]] = []

        def send_next() -> None:
            gradients = [p.grad for p in self._buckets[len(sent)] if p.grad is not None]
            sent.append(self._worker.start_average(gradients))

        def note(index: int, _: Tensor) -> None:
            arrived[index] += 1
            # Strictly in order, because all ranks must make the same calls.
            while len(sent) < len(self._buckets) and arrived[len(sent)] == len(
                self._buckets[len(sent)]
            ):
                send_next()

        with ExitStack() as hooks:
            for index, bucket in enumerate(self._buckets):
                for parameter in bucket:
                    hook = parameter.register_post_accumulate_grad_hook(partial(note, index))
                    hooks.callback(hook.remove)
            yield
        # A parameter that the step did not use has held up its bucket and the later ones.
        while len(sent) < len(self._buckets):
            send_next()
        for complete in sent:
            complete()

    def average_buffers(self, with_batch_norm: bool) -> None:
        """Average the backbone's floating-point buffers. Training may read any but BatchNorm's."""
        if self._worker.count == 1:
            return
        norms = (layer for layer in self._backbone.modules() if isinstance(layer, _BatchNorm))
        skipped = set() if with_batch_norm else {id(b) for norm in norms for b in norm.buffers()}
        kept = filter(torch.is_tensor, self._backbone.state_dict(keep_vars=True).values())
        buffers = [t for t in kept if not isinstance(t, nn.Parameter) and id(t) not in skipped]
        # `.data` bypasses autograd's version check. It has saved BatchNorm's statistics for the
        # backward pass, but does not read them in training mode.
        self._worker.average([buffer.data for buffer in buffers if buffer.is_floating_point()])

    def synchronise(self) -> None:
        """Make all ranks' state equal. A GPU's unordered sums let the class centres drift apart."""
        self.average_buffers(with_batch_norm=True)
        self._worker.copy_from_first(list(self._objective.parameters()))


def _buckets(parameters: Sequence[Tensor]) -> list[list[Tensor]]:
    buckets: list[list[Tensor]] = []
    for parameter in parameters:
        if not buckets or sum(each.nbytes for each in buckets[-1]) >= BUCKET_BYTES:
            buckets.append([])
        buckets[-1].append(parameter)
    return buckets

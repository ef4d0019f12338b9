"""Records a training step as one CUDA graph, and replays it on each later batch.

A replay runs no Python, so the step must have fixed shapes, never wait for the GPU, and read all
that changes, such as the learning rate, from tensors that are updated in place.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from analysis.errors import reason_of
from trainers.component import Batch
from trainers.worker import Worker

Losses = dict[str, Tensor]
# Steps before the capture, which compile, autotune cuDNN and allocate the optimiser's state.
WARM_UP_STEPS = 3


class CudaGraph:
    """One CUDA graph, and the side stream on which it is warmed up and captured."""

    def __init__(self) -> None:
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def warm_up(self, work: Callable[[], Losses]) -> Losses:
        """Run on the capture stream, because CUDA libraries allocate a workspace per stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            losses = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return losses

    def record(self, work: Callable[[], Losses]) -> Losses:
        """Capture the work without running it. Each replay writes into the tensors returned."""
        # In the default mode, a CUDA call by any other thread would spoil the capture.
        capture = torch.cuda.graph(
            self._graph, stream=self._stream, capture_error_mode="thread_local"
        )
        self._stream.wait_stream(torch.cuda.current_stream())
        # The outer context restores the stream, which a failed capture does not.
        with torch.cuda.stream(self._stream), capture:
            return work()

    def replay(self) -> None:
        self._graph.replay()


class Replay:
    """Runs the first steps normally, captures the next as a CUDA graph, and then replays it.

    If the capture fails, training goes on without a graph and the user is told.
    """

    def __init__(self, graph: CudaGraph, worker: Worker) -> None:
        self._graph: CudaGraph | None = graph
        self._worker, self._steps = worker, 0

    def __call__(self, step: Callable[[], Losses], inputs: Sequence[Tensor | Batch]) -> Losses:
        """`inputs` are all that the step reads and that is new in this step."""
        self._steps += 1
        if self._graph is None:
            return step()
        if self._steps <= WARM_UP_STEPS:
            return self._graph.warm_up(step)
        if self._steps > WARM_UP_STEPS + 1:
            for fixed, new in zip(self._inputs, _tensors(inputs), strict=True):
                fixed.copy_(new)
        else:
            self._inputs: list[Tensor] = _tensors(inputs)
            try:
                self._losses = self._graph.record(step)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._worker.stop_replaying(reason_of(error))
                self._graph = None
                return step()
        self._graph.replay()
        return {name: loss.clone() for name, loss in self._losses.items()}


def _tensors(inputs: Sequence[Tensor | Batch]) -> list[Tensor]:
    tensors = []
    for each in inputs:
        tensors += (
            [each.identity, each.group, *each.variations.values()]
            if isinstance(each, Batch)
            else [each]
        )
    return tensors

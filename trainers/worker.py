"""Data-parallel training: one rank's device and precision, and its collectives.

Each rank embeds its shard of a batch. The embeddings are all-gathered, every rank computes the loss
of the whole batch, and the backbone's gradients are all-reduced. The result equals that of one
process, except that BatchNorm normalises each shard separately.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from trainers.pulse import Pulse

Precision = Literal["auto", "fp32", "bf16", "fp16"]
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# A device that can train in one of these can train in those before it.
_BY_SUPPORT: tuple[Precision, ...] = ("fp32", "fp16", "bf16")
# How `Worker.describe` ends where the steps are replayed.
GRAPHED = ", CUDA graph"
_Rows = TypeVar("_Rows", Tensor, NDArray[np.intp])


@dataclass(frozen=True)
class Worker:
    """One of the `count` ranks that train a recipe together.

    It holds how a run is executed, none of which is part of the recipe's id.
    """

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    count: int = 1
    loaders: int = 0
    """How many processes decode images for this rank."""
    precision: Precision = "auto"
    compile: bool | None = None
    """Whether to use torch.compile. None means on a GPU only."""
    pixel_cache: int | None = None
    """The bytes of decoded images that the machine may cache. None means half its memory."""
    checkpoint_seconds: float = 600
    """How long an epoch trains before it is checkpointed, and then again. 0 means at once."""
    notices: list[str] = field(default_factory=list)
    """Messages for the user about this run, such as that it fell back to a slower path."""
    compile_errors: list[str] = field(default_factory=list)
    """Why torch.compile failed. After the first failure the run stays in eager mode."""
    graph: bool | None = None
    """Whether to record a compiled step as a CUDA graph. None means on a GPU, where it can be."""
    graph_errors: list[str] = field(default_factory=list)
    """Why the step could not be recorded. The run then goes on without a graph."""
    settled: Precision | None = None
    """What `precision: auto` stands for in this run. None means the device's best."""
    pulse: Pulse = field(default_factory=Pulse)

    def __post_init__(self) -> None:
        self.configure_device()
        if self.precision == "auto" and self.settled is None and self.dtype == torch.float16:
            self.notify("This GPU has no bfloat16, so training uses float16 with loss scaling.")

    def configure_device(self) -> None:
        """Set what the whole process shares. Call it again after using another `Worker`."""
        if self.device.type == "cuda":
            # By default cuDNN runs float32 convolutions in TF32, which an fp32 run must not do.
            torch.backends.cudnn.allow_tf32 = self.dtype != torch.float32

    def with_common_precision(self) -> Self:
        """Settle `auto` on the best precision that every rank supports. All ranks call it.

        Only float16 scales its gradients, so they cannot be averaged with those of bfloat16.
        """
        if self.precision != "auto" or self.count == 1:
            return self
        own = _BY_SUPPORT.index(best_precision(self.device))
        (common,) = min(self.from_each_rank(own))
        if common != own:
            self.notify(
                f"Another worker's device has no {_BY_SUPPORT[own]}, so all the trial's workers "
                f"train in {_BY_SUPPORT[common]}."
            )
        return replace(self, settled=_BY_SUPPORT[common])

    @property
    def compiles(self) -> bool:
        wanted = self.device.type == "cuda" if self.compile is None else self.compile
        return wanted and not self.compile_errors

    @property
    def replays(self) -> bool:
        """Whether a step can be one CUDA graph, which rules out collectives and loss scaling."""
        wanted = self.device.type == "cuda" if self.graph is None else self.graph
        is_possible = self.compiles and self.count == 1 and self.dtype != torch.float16
        return wanted and is_possible and not self.graph_errors

    def stop_compiling(self, reason: str) -> None:
        self.compile_errors.append(reason)
        self.notify(f"torch.compile failed, so the network runs in slower eager mode: {reason}")

    def stop_replaying(self, reason: str) -> None:
        self.graph_errors.append(reason)
        self.notify(f"Training runs without a CUDA graph, which is slower: {reason}")

    def notify(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def dtype(self) -> torch.dtype:
        """What the backbone computes in. Losses are always in at least float32."""
        if self.precision != "auto":
            return _DTYPES[self.precision]
        return _DTYPES[self.settled or best_precision(self.device)]

    def describe(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        text = f"{self.count} x {name}, {str(self.dtype).removeprefix('torch.')}"
        text += ", compiled" if self.compiles else ""
        return text + GRAPHED if self.graph and self.replays else text

    @contextmanager
    def tf32_matmuls(self) -> Iterator[None]:
        """Allow TF32 in float32 matmuls during a bf16 or fp16 step. Scoring never uses it."""
        before = torch.get_float32_matmul_precision()
        if self.device.type == "cuda" and self.dtype != torch.float32:
            torch.set_float32_matmul_precision("high")
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(before)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def seed(self, seed: int) -> None:
        """Seed dropout and initialisation. This is faster than `torch.manual_seed`."""
        torch.default_generator.manual_seed(seed)
        # Seeding cannot be captured in a CUDA graph. A replay uses the seed set before it.
        if self.device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
            torch.cuda.manual_seed(seed)

    def shard(self, rows: _Rows) -> _Rows:
        """This rank's slice of a whole batch."""
        size = len(rows) // self.count
        return rows[self.rank * size : (self.rank + 1) * size]

    def gather(self, shard: Tensor) -> Tensor:
        """All-gather the shards in rank order, in at least float32, differentiably."""
        shard = shard.to(torch.promote_types(shard.dtype, torch.float32))
        return shard if self.count == 1 else _Gather.apply(shard, self)

    def from_each_rank(self, *numbers: int) -> list[tuple[int, ...]]:
        """The numbers that every rank passed, in rank order."""
        own = torch.tensor([numbers], dtype=torch.float64, device=self.device)
        return list(map(tuple, self.gather(own).long().tolist()))

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, in one all-reduce."""
        self.start_average(tensors)()

    def start_average(self, tensors: Sequence[Tensor]) -> Callable[[], None]:
        """Begin `average` in the background. Returns the function that completes it."""
        if self.count == 1 or not tensors:
            return lambda: None
        flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        work = distributed.all_reduce(flat, async_op=True)

        @torch.no_grad()
        def complete() -> None:
            work.wait()
            means = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

        return complete

    @torch.no_grad()
    def copy_from_first(self, tensors: Sequence[Tensor]) -> None:
        """Give every rank the values that rank 0 has."""
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(dense := tensor.detach().contiguous(), 0)
            tensor.copy_(dense)


def best_precision(device: torch.device) -> Precision:
    """What `auto` means on this device alone."""
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


class _Gather(torch.autograd.Function):
    """An all-gather whose backward pass needs no collective, as all ranks hold the same loss."""

    @staticmethod
    def forward(context: Any, shard: Tensor, worker: Worker) -> Tensor:
        context.worker = worker
        shards = [shard.new_empty(shard.shape) for _ in range(worker.count)]
        distributed.all_gather(shards, shard.contiguous())
        return torch.cat(shards)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # The ranks' parameter gradients must be summed. This factor turns their mean into that sum.
        return context.worker.shard(gradient) * context.worker.count, None

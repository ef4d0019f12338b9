"""One of the processes that train a recipe together, and how it talks to the others.

Each worker embeds its shard of a batch. The embeddings are gathered, every worker computes the
loss of the whole batch, and gradients are averaged. So the result is that of one process, except
that BatchNorm normalises each shard by itself.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

Precision = Literal["auto", "fp32", "bf16", "fp16"]
_NOT_COMPILED = "torch.compile failed, so the network runs as written, and slower"
_Rows = TypeVar("_Rows", Tensor, NDArray[np.intp])


@dataclass(frozen=True)
class Worker:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    count: int = 1
    # Processes that decode images for this worker.
    loaders: int = 0
    precision: Precision = "auto"
    # By default, on a GPU.
    compile: bool | None = None
    # Bytes of decoded images that the machine may keep. By default, half its memory.
    pixel_cache: int | None = None
    # What the user should hear of this run, such as a slower path having been taken.
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.device.type == "cuda":
            # Left to itself, cuDNN runs float32 convolutions in TF32 where the card has it.
            torch.backends.cudnn.allow_tf32 = self.dtype != torch.float32
        if self.precision == "auto" and self.dtype == torch.float16:
            self.notify("This GPU has no bfloat16, so training uses float16 with loss scaling.")

    @property
    def compiles(self) -> bool:
        wanted = self.device.type == "cuda" if self.compile is None else self.compile
        return wanted and not any(notice.startswith(_NOT_COMPILED) for notice in self.notices)

    @property
    def replays(self) -> bool:
        """Whether a step can be one CUDA graph: no exchange with others, and no loss scaling."""
        alone_on_gpu = self.device.type == "cuda" and self.count == 1
        return self.compiles and alone_on_gpu and self.dtype != torch.float16

    def stop_compiling(self, reason: str) -> None:
        self.notify(f"{_NOT_COMPILED}: {reason}")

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
            return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[
                self.precision
            ]
        if self.device.type != "cuda":
            return torch.float32
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float16

    def describe(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        how = str(self.dtype).removeprefix("torch.") + ", compiled" * self.compiles
        return f"{self.count} x {name}, {how}"

    @contextmanager
    def tf32_matmuls(self) -> Iterator[None]:
        """TF32 for a half-precision run's float32 products. Scores are never computed under it."""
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
        """Seed what dropout and initialisation draw from. `torch.manual_seed` is slower."""
        torch.default_generator.manual_seed(seed)
        # A graph cannot record this. Each replay draws from the seed that was set before it.
        if self.device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
            torch.cuda.manual_seed(seed)

    def shard(self, rows: _Rows) -> _Rows:
        size = len(rows) // self.count
        return rows[self.rank * size : (self.rank + 1) * size]

    def gather(self, shard: Tensor) -> Tensor:
        """All workers' shards in rank order, in at least float32, with autograd."""
        shard = shard.to(torch.promote_types(shard.dtype, torch.float32))
        return shard if self.count == 1 else _Gather.apply(shard, self)

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the workers, in one exchange."""
        if self.count == 1 or not tensors:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        distributed.all_reduce(flat)
        flat /= self.count
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, shard: Tensor, worker: Worker) -> Tensor:
        context.worker = worker
        shards = [shard.new_empty(shard.shape) for _ in range(worker.count)]
        distributed.all_gather(shards, shard.contiguous())
        return torch.cat(shards)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every worker holds the same loss, so nothing needs exchanging. The shards' parameter
        # gradients must be summed, and the factor turns the later average into that sum.
        return context.worker.shard(gradient) * context.worker.count, None

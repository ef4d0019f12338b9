"""A backbone as training runs it: in the worker's precision, with dropout that can be repeated."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torch import Tensor, nn

from trainers.backbones.base import Embedder
from trainers.speed.cpu_kernels import cpu_kernels
from trainers.worker import Worker


class Network(nn.Module):
    def __init__(self, backbone: Embedder, worker: Worker) -> None:
        super().__init__()
        self.backbone, self.worker = backbone, worker
        # A plug-in may rely on what PyTorch's own kernels save, or on how they lay out a result.
        homes = (type(layer).__module__ for layer in backbone.modules())
        self._is_built_in = all(home.startswith(("trainers.", "torch.nn.")) for home in homes)
        # Set once a step. Every pass of that step then drops the same units.
        self.dropout_seed = 0

    def trunk(self, images: Tensor) -> Tensor:
        self.worker.seed(self.dropout_seed)
        is_eager_cpu = self.worker.device.type == "cpu" and not self.worker.compiles
        kernels = cpu_kernels() if is_eager_cpu and self._is_built_in else nullcontext()
        with self.worker.autocast(), kernels:
            return self.backbone.trunk(images)

    def neck(self, feature_map: Tensor) -> Tensor:
        self.worker.seed(self.dropout_seed + 1)
        with self.worker.autocast():
            return self.backbone.neck(feature_map)

    def forward(self, inputs: Tensor, neck_only: bool = False) -> Tensor:
        return self.neck(inputs if neck_only else self.trunk(inputs))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.eval()
        try:
            yield
        finally:
            self.train()

"""A plain PyTorch training loop to measure against. It shares only the networks with fairsweep."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

# Before each JPEG: RecordIO's own header, and insightface's with the label.
_HEADER_BYTES = 8 + 24


class PackedFaces(Dataset[tuple[Tensor, int]]):
    """Decodes, mirrors and normalises one image at a time, to float32 on the host."""

    def __init__(self, pack: Path, size: int) -> None:
        self._size = size
        starts = np.loadtxt(pack.with_suffix(".idx"), np.int64)[:, 1]
        self._bounds = np.append(starts, pack.stat().st_size)
        self._bytes = np.memmap(pack, np.uint8, "r")

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        record = self._bytes[self._bounds[index] : self._bounds[index + 1]].tobytes()
        image = Image.open(io.BytesIO(record[_HEADER_BYTES:])).convert("RGB")
        if image.width != self._size:
            image = image.resize((self._size, self._size), Image.Resampling.BILINEAR)
        if torch.rand(()) < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div(255)
        return (pixels - 0.5) / 0.5, int(np.frombuffer(record, "<f4", 1, 12)[0])


class Incumbent:
    """arcface_torch's recipe: eager and NCHW, with fp16 on a GPU, and its waits for the device."""

    def __init__(self, backbone: nn.Module, classes: int, width: int, device: torch.device) -> None:
        self.backbone, self._device = backbone.to(device).train(), device
        self.centres = nn.Parameter(0.01 * torch.randn(classes, width, device=device))
        weights = [*self.backbone.parameters(), self.centres]
        self._optimizer = torch.optim.SGD(weights, lr=0.01, momentum=0.9, weight_decay=5e-4)
        self._half = device.type == "cuda"
        self._scaler = torch.amp.GradScaler(device.type, growth_interval=100, enabled=self._half)

    def step(self, images: Tensor, labels: Tensor) -> float:
        with torch.autocast(self._device.type, torch.float16, enabled=self._half):
            features = self.backbone(images).float()
        cosines = functional.normalize(features) @ functional.normalize(self.centres).T
        cosines = cosines.clamp(-1, 1)
        # It looks up which samples' classes this process owns, which waits for the device.
        rows = torch.where(labels >= 0)[0]
        # Its margin is added to the whole matrix as angles, outside autograd.
        with torch.no_grad():
            cosines.acos_()[rows, labels[rows]] += 0.5
            cosines.cos_()
        loss = functional.cross_entropy(64 * cosines, labels)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self.backbone.parameters(), 5)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.item()

    def batches(self, faces: PackedFaces, size: int, loaders: int) -> Iterator[list[Tensor]]:
        """Without end, on the device."""
        loader = DataLoader(
            faces, size, shuffle=True, drop_last=True, num_workers=loaders, pin_memory=self._half
        )
        while True:
            for batch in loader:
                yield [part.to(self._device, non_blocking=True) for part in batch]

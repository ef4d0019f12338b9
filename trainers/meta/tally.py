"""The curves that a meta-learner logs for each epoch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from analysis.results.residual_curves import RESIDUAL, SHARE, class_curve


class Tally:
    """Accumulates an epoch's statistics on the device, so that no step waits to read them."""

    def __init__(self, classes: Mapping[str, Sequence[str]]) -> None:
        self._classes = classes
        self._scalars: dict[str, list[Tensor]] = defaultdict(list)
        # Per variation: the sum of residuals and the count of samples, as [2, classes].
        self._by_class: dict[str, Any] = defaultdict(int)

    def add(self, curve: str, value: Tensor) -> None:
        self._scalars[curve].append(value)

    def add_residuals(self, variation: str, labels: Tensor, residuals: Tensor) -> None:
        classes = torch.arange(len(self._classes[variation]), device=labels.device)
        members = (labels[:, None] == classes).to(residuals.dtype)
        self._by_class[variation] += torch.stack([residuals @ members, members.sum(0)])

    def state_dict(self) -> dict[str, Any]:
        scalars = {key: torch.stack(values) for key, values in self._scalars.items()}
        return {"scalars": scalars, "by_class": dict(self._by_class)}

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        for key, values in state["scalars"].items():
            self._scalars[key] = list(values.to(device))
        for variation, table in state["by_class"].items():
            self._by_class[variation] = table.to(device, copy=True)

    def curves(self) -> dict[str, float]:
        curves = {key: torch.stack(values).mean().item() for key, values in self._scalars.items()}
        for variation, table in self._by_class.items():
            sums, counts = table.tolist()
            for name, total, count in zip(self._classes[variation], sums, counts, strict=True):
                if count:
                    curves[class_curve(RESIDUAL, variation, name)] = total / count
                    curves[class_curve(SHARE, variation, name)] = count / sum(counts)
        return curves

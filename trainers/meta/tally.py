"""The curves that a meta-learner logs for each epoch."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from analysis.results.residual_curves import RESIDUAL, SHARE, class_curve


class Tally:
    """Sums an epoch's statistics on the device, so that no step waits to read them.

    The sums change in place, and so stay right when a step is replayed as a CUDA graph.
    """

    def __init__(self, classes: Mapping[str, Sequence[str]]) -> None:
        self._classes = classes
        # A sum and a count, as [2] for a curve and as [2, classes] for a variation's residuals.
        self._sums: dict[str, dict[str, Tensor]] = {"scalars": {}, "by_class": {}}

    def clear(self) -> None:
        for sums in self._sums.values():
            for each in sums.values():
                each.zero_()

    def add(self, curve: str, value: Tensor) -> None:
        self._add("scalars", curve, torch.stack([value, torch.ones_like(value)]))

    def add_residuals(self, variation: str, labels: Tensor, residuals: Tensor) -> None:
        classes = torch.arange(len(self._classes[variation]), device=labels.device)
        members = (labels[:, None] == classes).to(residuals.dtype)
        self._add("by_class", variation, torch.stack([residuals @ members, members.sum(0)]))

    def _add(self, kind: str, key: str, sum_and_count: Tensor) -> None:
        if key not in self._sums[kind]:
            self._sums[kind][key] = torch.zeros_like(sum_and_count, dtype=torch.float64)
        self._sums[kind][key].add_(sum_and_count.detach())

    def state_dict(self) -> dict[str, dict[str, Tensor]]:
        return self._sums

    def load_state_dict(
        self, state: Mapping[str, Mapping[str, Tensor]], device: torch.device
    ) -> None:
        """Call it on a tally that is new or cleared."""
        for kind, sums in state.items():
            for key, each in sums.items():
                self._add(kind, key, each.to(device))

    def curves(self) -> dict[str, float]:
        pairs = {key: each.tolist() for key, each in self._sums["scalars"].items()}
        curves = {key: total / count for key, (total, count) in pairs.items() if count}
        for variation, table in self._sums["by_class"].items():
            sums, counts = table.tolist()
            for name, total, count in zip(self._classes[variation], sums, counts, strict=True):
                if count:
                    curves[class_curve(RESIDUAL, variation, name)] = total / count
                    curves[class_curve(SHARE, variation, name)] = count / sum(counts)
        return curves

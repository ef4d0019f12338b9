"""Estimates of the epochs, time and disk that a plan still needs."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import torch

from orchestrator.planning.plan import CellPlan, Plan
from trainers.assembly import Assembly
from trainers.footprint import footprint
from trainers.recipe import stage_settings

Settings = Mapping[str, Any]
# Round figures for the order of magnitude, used only until one epoch has been recorded.
_ASSUMED_FLOPS_PER_CPU = 2e10
_ASSUMED_FLOPS_PER_GPU = 1e14
_RECENT_TRIALS = 50


class Forecast:
    """Predicts the remaining work from each network's FLOPs and the speed of recent epochs."""

    def __init__(self, plan: Plan, cpus: int | None = None) -> None:
        """With `cpus`, the forecast is for trials on that many cores and no GPU."""
        self._plan, self._study, self._cpus = plan, plan.study, cpus
        self._speeds: dict[tuple[Any, ...], list[float]] = defaultdict(list)
        timed = [trial for trial in (*plan.stages(), *plan.trials()) if trial.state.epochs]
        if cpus:
            timed = [trial for trial in timed if " x CPU" in trial.state.epochs[-1].hardware]
        for trial in sorted(timed, key=lambda t: t.state.epochs[-1].time)[-_RECENT_TRIALS:]:
            seconds = statistics.median(epoch.seconds for epoch in trial.state.epochs)
            speed = self._epoch_flops(trial.recipe.settings) / max(seconds, 1e-6)
            self._speeds[_kind(trial.recipe.settings)].append(speed)

    @property
    def is_measured(self) -> bool:
        return bool(self._speeds)

    def assumed_hardware(self) -> tuple[str, float]:
        """The device that the forecast assumes until an epoch is timed, and its FLOP/s."""
        resources = self._study.resources
        gpus = torch.cuda.is_available() if resources.gpus is None else resources.gpus
        if gpus and not self._cpus:
            return "a data-centre GPU", _ASSUMED_FLOPS_PER_GPU * gpus * resources.workers
        cores = self._cpus or (resources.cpus or 1) * resources.workers
        return "a CPU", _ASSUMED_FLOPS_PER_CPU * cores

    def work_left(self, search_share: float = 1.0) -> Iterator[tuple[Settings, float]]:
        """Settings and their epochs, if each search goes on to this share of its budget."""
        for trial in self._plan.pending().values():
            yield trial.recipe.settings, max(0, trial.goal - len(trial.state.epochs))
        for entry in self._plan.cells.values():
            settings = entry.cell.longest_settings
            proposals = max(0, int(search_share * entry.budget + 1e-9) - len(entry.search))
            finals = entry.undecided_runs
            yield settings, settings["epochs"] * (finals + self._search_runs(entry, proposals))
            if entry.cell.searches_stage and (stage := stage_settings(settings)):
                yield stage, stage["epochs"] * (finals + proposals)

    def epochs_left(self) -> int:
        return round(sum(epochs for _, epochs in self.work_left()))

    def seconds_left(self, search_share: float = 1.0) -> float:
        """Summed over the runs, as if they ran one at a time."""
        work = [(settings, epochs) for settings, epochs in self.work_left(search_share) if epochs]
        return sum(epochs * self._epoch_flops(s) / self._speed(s) for s, epochs in work)

    def disk_left(self) -> tuple[int, int]:
        """The bytes still to be written: all of them, and those of models, which are kept."""
        runs: list[tuple[Settings, float, bool]] = [
            (trial.recipe.settings, 1, trial.role != "pretrain")
            for trial in self._plan.pending().values()
            if not trial.state.has_model and trial.role != "reference"
        ]
        runs += [
            (entry.cell.longest_settings, self._plan.unplanned_runs(entry), True)
            for entry in self._plan.cells.values()
        ]
        images = sum(len(scored.images) for scored in self._study.data.evaluation.values())
        total = models = largest_checkpoint = 0.0
        for settings, count, is_scored in (run for run in runs if run[1]):
            parts = Assembly(settings, self._study.data)
            model, width = footprint(parts).model_bytes, parts.context.embedding_size
            # The backbone and the class centres, each with the optimiser's state beside it.
            copies = 3 if settings["optimizer"] == "adamw" else 2
            checkpoint = copies * (model + 4 * width * len(parts.context.identity_sizes))
            checkpoint += parts.meta_copies() * model
            largest_checkpoint = max(largest_checkpoint, checkpoint)
            models += count * model
            kept = checkpoint if self._study.search.early_stop else model
            total += count * (kept + (4 * width * images if is_scored else 0))
        # A run holds its last epoch's checkpoint, one from within this epoch, and its replacement.
        return round(total + 3 * largest_checkpoint), round(models)

    def _search_runs(self, entry: CellPlan, proposals: int) -> float:
        """What the rest of a search costs, in runs trained to the end."""
        if (early_stop := self._study.search.early_stop) is None or not entry.waiting:
            return proposals
        shares = [0, *early_stop.rungs, 1]
        legs = enumerate(pairwise(shares))
        per_trial = sum((end - start) * early_stop.keep**level for level, (start, end) in legs)
        granted = sum(trial.goal / trial.recipe.settings["epochs"] for trial in entry.search)
        expected = per_trial * (len(entry.search) + proposals) - granted
        return max(expected, proposals * shares[1])

    def _epoch_flops(self, settings: Settings) -> float:
        parts = Assembly(settings, self._study.data)
        return footprint(parts).flops * len(parts.data.train) * parts.passes_per_step()

    def _speed(self, settings: Settings) -> float:
        any_kind = [speed for speeds in self._speeds.values() for speed in speeds]
        speeds = self._speeds.get(_kind(settings)) or any_kind
        return statistics.median(speeds) if speeds else self.assumed_hardware()[1]


def _kind(settings: Settings) -> tuple[Any, ...]:
    return settings["backbone"], settings["image_size"], settings["meta"]

"""Remembers in the output folder which path a kind of recipe can train on, on which hardware."""

import platform
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib import metadata
from pathlib import Path as FilePath
from typing import Any

import torch

import trainers
from orchestrator.store.files import DamagedRecordError, Files
from trainers.identifiers import digest
from trainers.recipe import PRETRAINED, Recipe, hashed_settings
from trainers.speed.paths import PATHS, Path
from trainers.worker import Worker

FOLDER = "paths"
# Settings that change nothing in a step's code.
_OUTSIDE_THE_STEP = re.compile(r"(epochs|schedule|pretrain|imbalance)\b")
# Their numbers are tensors, even the integers.
_LOSSES = ("head.", "pair_loss.", "weighting.")


@dataclass(frozen=True)
class Verdict:
    """The highest path that can be used, and what the user is told of it."""

    path: Path
    notices: list[str]
    # In a trial's verdict: the error that the path above ended in.
    error: str = ""
    # Not where compiling failed: this node alone may lack a compiler, or room for its files. Nor
    # for a trial's error on paths that had not been compared, which says nothing of any of them.
    holds_elsewhere: bool = True


class Verdicts:
    """The verdict on a recipe's kind, and one on the trial alone while its failure is in doubt."""

    def __init__(self, files: Files, recipe: Recipe, classes: int, worker: Worker) -> None:
        key = digest(_kind(recipe), classes, _code(), _setup(worker))
        self._files = files
        self.of_kind, self.of_trial = f"{FOLDER}/{key}.json", f"{FOLDER}/{key}-{recipe.id}.json"

    def read(self, name: str) -> Verdict | None:
        with suppress(FileNotFoundError, DamagedRecordError, TypeError):
            verdict = Verdict(**self._files.read_record(name))
            return verdict if verdict.path in PATHS else None
        return None

    def write(self, name: str, verdict: Verdict) -> None:
        self._files.write_record(name, asdict(verdict))

    def forget_trial(self) -> None:
        self._files.delete(self.of_trial)


def _kind(recipe: Recipe) -> list[Any]:
    """What the trials of a search, and the seeds of a cell, have in common."""
    settings = {
        key: bool(value) if _is_searched_number(key, value) else value
        for key, value in hashed_settings(recipe.settings).items()
        if not _OUTSIDE_THE_STEP.match(key)
    }
    model = recipe.inputs["weights"] if recipe.settings["backbone"] == PRETRAINED else None
    return [settings, recipe.revisions, model]


def _is_searched_number(key: str, value: object) -> bool:
    """Of such a number it only matters whether it is 0, which may switch something off."""
    return type(value) is float or (type(value) is int and key.startswith(_LOSSES))


@cache
def _code() -> str:
    """A change that keeps every revision can still break a path, or mend it."""
    sources = sorted(FilePath(trainers.__file__).parent.rglob("*.py"))
    return digest(*(source.read_bytes() for source in sources))


def _setup(worker: Worker) -> list[Any]:
    """The path that is asked for, the hardware, and the libraries' versions."""
    found: list[Any] = [worker.describe(), worker.replays, worker.precision == "auto"]
    found += [platform.machine(), platform.python_version(), torch.__version__]
    if worker.device.type != "cuda":
        return [*found, torch.backends.cpu.get_cpu_capability()]
    found += [torch.version.cuda, torch.backends.cudnn.version()]
    with suppress(metadata.PackageNotFoundError):
        found.append(metadata.version("triton"))
    with suppress(OSError):
        found.append(FilePath("/proc/driver/nvidia/version").read_text())
    return found

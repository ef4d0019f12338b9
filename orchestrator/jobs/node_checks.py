"""The quick checks of a node: that it sees the data, the plug-ins, the output and its GPUs.

Each returns its problems as phrases that follow the node's name.
"""

import importlib.util
import os
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from analysis.errors import reason_of
from orchestrator.store.files import Files
from search_spaces.data.data_checks import named_sets
from search_spaces.data.references import files_of
from search_spaces.study import Study
from trainers import registry
from trainers.assembly import named_components
from trainers.backbones.pretrained import source_of
from trainers.recipe import stage_settings

# A shared file system may show a new file a little late.
_SECONDS_TO_APPEAR = 15


@dataclass(frozen=True)
class Needs:
    """What a study reads. Of each data set, its first and last image stand for it all."""

    paths: Sequence[Path]
    modules: Sequence[str]
    plugin_folder: Path

    @classmethod
    def of(cls, study: Study) -> Self:
        paths = [file for each in named_sets(study.data).values() for file in each.sample_files()]
        paths += [file for reference in study.references.values() for file in files_of(reference)]
        trials = [cell.settings(corner) for cell in study.cells for corner in cell.corners()]
        trials += filter(None, map(stage_settings, list(trials)))
        paths += {Path(settings["weights"]) for settings in trials if settings["weights"]}
        paths += {model.path for model in map(source_of, trials) if model}
        names = {name for settings in trials for _, name in named_components(settings).values()}
        modules = {name.partition(":")[0] for name in names if registry.is_plug_in(name)}
        return cls(paths, sorted(modules), study.file.parent)


def input_problems(needs: Needs) -> list[str]:
    problems = []
    for path in needs.paths:
        try:
            path.open("rb").close()
        except OSError as error:
            problems.append(f"cannot read {path} ({error.strerror})")
            break
    if str(needs.plugin_folder) not in sys.path:
        sys.path.append(str(needs.plugin_folder))
    return problems + [
        f"cannot import the plug-in module {module}"
        for module in needs.modules
        if module not in sys.modules and importlib.util.find_spec(module.partition(".")[0]) is None
    ]


def sharing_problems(files: Files, marker: str) -> list[str]:
    """`marker` is a file that the driver has just written."""
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    try:
        while not files.exists(marker):
            if time.monotonic() > deadline:
                return [f"cannot see the driver's files in {files.describe()}"]
            time.sleep(0.5)
    except OSError as error:
        return [f"cannot read {files.describe()} ({error.strerror or reason_of(error)})"]
    return []


def output_problems(files: Files, marker: str) -> list[str]:
    if problems := sharing_problems(files, marker):
        return problems
    try:
        files.write(reply := f"{marker}-{uuid.uuid4().hex[:8]}", b"")
        files.delete(reply)
    except OSError as error:
        return [f"cannot write to {files.describe()} ({error.strerror or reason_of(error)})"]
    return []


def gpu_problems(device: torch.device | None = None) -> list[str]:
    """With a `device`, it must also compute. Without, this takes no memory on any GPU."""
    if not torch.cuda.is_available():
        reason = "its driver does not work" if torch.version.cuda else "it was built for CPUs only"
        return [f"has a GPU that torch {torch.__version__} does not see: {reason}"]
    if device is None:
        return []
    try:
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        number = dict(enumerate(visible)).get(device.index or 0) or device.index or 0
        return [f"has a GPU, number {number}, that does not work: {reason_of(error)}"]
    return []

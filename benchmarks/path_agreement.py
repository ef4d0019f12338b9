"""How far correct paths differ in the fast path's check, beside the limits that it allows.

python -m benchmarks.path_agreement [--backbone iresnet18] [--precision bf16] [--compile]
"""

import argparse
import tempfile
from itertools import pairwise, product
from pathlib import Path

import torch
import yaml

from search_spaces.study import load_study
from trainers.loop import Training
from trainers.speed.agreement import ROUNDING, differences, limits
from trainers.speed.paths import on_path, paths_of
from trainers.speed.rehearsal import Rehearsal, steps_for
from trainers.worker import Worker

METHODS: dict[str, dict[str, object]] = {
    "ArcFace": {},
    "DeSCon": {"pair_loss": {"name": "descon", "sampling": "hard"}},
    "MvCoM": {"meta": "mvcom", "augment": ["flip", "blur"]},
    "AdamW": {"optimizer": "adamw"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="tiny")
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    worker = Worker(
        torch.device(options.device), precision=options.precision, compile=options.compile
    )
    shared = {key: getattr(options, key) for key in ("backbone", "image_size", "batch_size")}
    data = {
        "train": {"format": "synthetic", "identities": 60},
        "meta": {"format": "synthetic", "identities": 24},
        "validation": "none",
        "test": {"unseen": {"format": "synthetic", "identities": 12}},
    }
    for method, seed in product(options.methods, range(options.seeds)):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "study.yaml")
            trial = shared | METHODS[method] | {"epochs": 2}
            file.write_text(yaml.safe_dump({"data": data, "trial": trial}))
            study = load_study(file, [])
        recipe = study.cells[0].recipe({}, seed)
        state = Training(recipe, study.data, Worker()).model.state_dict()
        paths = paths_of(worker, is_replayable=True)
        rehearsal = Rehearsal(recipe, study.data, None, state, steps_for(paths))
        traces = {path: rehearsal.run(on_path(worker, path)) for path in paths}
        for below, path in pairwise(paths):
            jittered = rehearsal.run(on_path(worker, below), ROUNDING[worker.dtype])
            found = differences(traces[path], traces[below])
            allowed = limits(differences(jittered, traces[below]), worker.dtype)
            closest = max(found, key=lambda name: found[name] / allowed[name])
            shown = dict.fromkeys(("loss", "backbone's gradient", closest))
            figures = "; ".join(f"{n} {found[n]:.2g} of {allowed[n]:.2g}" for n in shown)
            share = found[closest] / allowed[closest]
            print(f"{method}, seed {seed}, {path}: {share:.2f} of a limit. {figures}", flush=True)


if __name__ == "__main__":
    main()

"""Whether a constant of fine-tuning, such as the head's start, decides how methods rank.

    FACES=/path/to/faces python -m benchmarks.head_start [EXPERIMENT]... [--seeds N] [--keep DIR]

Trains the set-up of examples/faces.yaml without its search, in this process. The runs of a seed
share their stage. `turn` is the mean angle in degrees through which a class centre moves, and
`clipped` the share of steps whose gradient was clipped. With --keep, no run is trained twice.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_pre_hook

from search_spaces.study import load_study
from trainers.data.study_data import StudyData
from trainers.device_scores import block_scorer
from trainers.embed import embed
from trainers.heads.base import CentredHead
from trainers.loop import Training
from trainers.recipe import Recipe
from trainers.worker import Worker

STUDY = Path(__file__).parents[1] / "examples/faces.yaml"
METHODS = {
    "ArcFace": "{}",
    "Group weights": "{weighting: group}",
    "DeSCon": "{pair_loss: descon, weighting: group}",
}
STARTS = {start: [f"head.initial_centres={start}"] for start in ("unit_means", "means", "random")}
# The methods of each experiment, and the `--set` assignments of each of its rows.
EXPERIMENTS: dict[str, tuple[Sequence[str], dict[str, list[str]]]] = {
    "start": (list(METHODS), STARTS),
    "stage": (
        ["ArcFace"],
        {
            f"scale {scale}, margin {margin}": [
                f"pretrain.head={{name: arcface, scale: {scale}, margin: {margin}}}"
            ]
            for scale, margin in ((64, 0.5), (16, 0.5), (16, 0.2))
        },
    ),
    "constants": (
        list(METHODS),
        {
            "defaults": [],
            "no clipping": ["optimizer.clip_norm=none"],
            "no warm-up": ["schedule.warmup=0"],
            "4 images an identity": ["sampler.images_per_identity=4"],
        },
    ),
    "low-rate": (
        ["ArcFace", "DeSCon"],
        {start: [*keys, "optimizer.lr=0.01"] for start, keys in STARTS.items()},
    ),
}


def stage_weights(stage: Recipe, data: StudyData, folder: Path) -> dict[str, torch.Tensor]:
    if not (path := folder / f"{stage.id}.pt").exists():
        training = Training(stage, data, Worker())
        for _ in range(stage.settings["epochs"]):
            training.run_epoch()
        torch.save(training.backbone.saved_weights(), path)
    return torch.load(path)


def fine_tune(recipe: Recipe, data: StudyData, folder: Path) -> dict[str, float]:
    """Train one run from its stage, and score it on validation and on the test set."""
    training = Training(recipe, data, worker := Worker())
    head, limit = training.objective.head, recipe.settings["optimizer.clip_norm"]
    assert recipe.stage is not None and isinstance(head, CentredHead)
    training.start_from(stage_weights(recipe.stage, data, folder))
    first, clipped = head.class_vectors().detach().clone(), []

    def note_clipping(*_: object) -> None:
        gradients = [p.grad for p in training.backbone.parameters() if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients).item()
        clipped.append(limit is not None and norm > 0.999 * limit)

    with register_optimizer_step_pre_hook(note_clipping):
        for _ in range(recipe.settings["epochs"]):
            training.run_epoch()
    cosines = functional.cosine_similarity(first, head.class_vectors().detach()).clamp(-1, 1)
    found: dict[str, Any] = {
        "turn": cosines.acos().rad2deg().mean().item(),
        "clipped": sum(clipped) / len(clipped),
    }
    scorer = block_scorer(worker)
    for name, each in data.evaluation.items():
        embeddings = embed(training.backbone, each.images, worker)
        measures = each.protocol.score(embeddings, each.images.labels, each.fmr, scorer).measure()
        found |= {f"{name} {metric}": measures[metric] for metric in ("tmr", "fpd")}
    return found


def runs(experiment: str, seeds: int, folder: Path) -> Iterator[dict[str, Any]]:
    methods, rows = EXPERIMENTS[experiment]
    variants = ", ".join(f"{name}: {METHODS[name]}" for name in methods)
    plain = [f"variants={{{variants}}}", "ablate={}", "search={}", "compare=[]"]
    for row, assignments in rows.items():
        study = load_study(STUDY, [*plain, *assignments])
        for cell in study.cells:
            for seed in range(seeds):
                recipe = cell.recipe({}, seed)
                if not (path := folder / f"{recipe.id}.json").exists():
                    path.write_text(json.dumps(fine_tune(recipe, study.data, folder)))
                yield {"row": row, "method": cell.name, "seed": seed} | json.loads(path.read_text())


def less_baseline(table: pd.DataFrame) -> pd.DataFrame:
    """The other methods' measures less ArcFace's in the same row and on the same seed."""
    others, baseline = table.drop(index="ArcFace", level="method"), table.xs("ArcFace", level=1)
    return others - baseline.reindex(others.index.droplevel("method")).to_numpy()


def summary(table: pd.DataFrame) -> str:
    """Each column's mean over the seeds, with its standard error."""
    grouped = table.groupby(level=["row", "method"], sort=False)
    means, errors = (each.map("{:.3f}".format) for each in (grouped.mean(), grouped.sem()))
    return (means + " ± " + errors).to_string()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the stages and the runs' measures")
    options = parser.parse_args()
    if unknown := set(options.experiments) - set(EXPERIMENTS):
        parser.error(f"no such experiment: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for experiment in options.experiments or EXPERIMENTS:
            table = pd.DataFrame(runs(experiment, options.seeds, folder))
            table = table.set_index(["row", "method", "seed"])
            print(f"\n{experiment}: means of {options.seeds} seeds\n{summary(table)}", flush=True)
            if len(EXPERIMENTS[experiment][0]) > 1:
                paired = less_baseline(table.drop(columns=["turn", "clipped"]))
                print(f"\nless ArcFace on the same seed\n{summary(paired)}", flush=True)


if __name__ == "__main__":
    main()

"""Training speed beside a plain loop with arcface_torch's recipe, from JPEGs in a RecordIO pack.

    python -m benchmarks.speed                          # the DeSCon paper's workload on a GPU
    python -m benchmarks.speed --backbone iresnet100 --no-methods
    python -m benchmarks.speed --backbone tiny --batch-size 128 [--compile]       # on a CPU

The images are drawn faces, repeated. Rows take turns, and each ratio is the median of its rounds.
"""

import argparse
import gc
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.incumbent import Incumbent, PackedFaces
from benchmarks.measuring import Rounds, Work, in_new_process, seconds
from search_spaces.study import Study
from testbed.packs import pack_drawn_faces
from testbed.studies import stepper, study_of, training_of
from trainers.assembly import Assembly
from trainers.footprint import footprint
from trainers.loop import Training
from trainers.worker import Worker

DESCON: dict[str, Any] = {"pair_loss": "descon", "weighting": "group"}
MVCOM: dict[str, Any] = {"meta": {"name": "mvcom", "variations": ["group"], "warmup": 0}}
# Two identities of each group.
_MIN_HELD_OUT = 8
_RATIOS = {
    "images/s over the plain loop's": ("plain loop, with loading", "with loading"),
    "the same in a first epoch, nothing cached": ("plain loop, with loading", "uncached"),
    "images/s with loading over those without": ("ArcFace step", "with loading"),
    "DeSCon-Hard's step over ArcFace's": ("DeSCon-Hard step", "ArcFace step"),
    "MvCoM's step over ArcFace's": ("MvCoM step", "ArcFace step"),
}


def make_worker(options: argparse.Namespace) -> Worker:
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    return Worker(torch.device(options.device), loaders=options.loaders, compile=options.compile)


def make_study(options: argparse.Namespace, trial: dict[str, Any]) -> Study:
    sizes = {key: getattr(options, key) for key in ("backbone", "image_size", "batch_size")}
    held_out = max(0.01, _MIN_HELD_OUT / options.identities)
    # The pack repeats a few faces under many names.
    data = {
        "train": str(options.pack),
        "validation": held_out,
        "meta": held_out,
        "shared_identities": "warn",
    }
    return study_of({"data": data, "trial": sizes | {"epochs": 1000} | trial})


def make_training(options: argparse.Namespace, trial: dict[str, Any], worker: Worker) -> Training:
    return training_of(make_study(options, trial), worker)


def start_up(options: argparse.Namespace) -> float:
    """Seconds until a new process has taken ten steps with other searched values."""
    searched = {"pair_loss.k": 3, "pair_loss.weight": 0.3, "head.margin": 0.3, "optimizer.lr": 0.03}
    start = time.perf_counter()
    seconds(
        stepper(make_training(options, DESCON | searched, make_worker(options))), 10, options.device
    )
    return time.perf_counter() - start


def matrix_rate(worker: Worker) -> float:
    """Operations a second in one large product, at the run's precision."""
    side = 8192 if worker.device.type == "cuda" else 1024
    matrix = torch.randn(side, side, device=worker.device, dtype=worker.dtype)
    times = [seconds(lambda: matrix @ matrix, 10, worker.device.type) for _ in range(3)]
    return 2 * side**3 / min(times)


def rows(options: argparse.Namespace, parts: Assembly, worker: Worker) -> dict[str, Work]:
    found: dict[str, Work] = {}
    for name, trial in [("DeSCon-Hard", DESCON), ("MvCoM", MVCOM)][: 2 * options.methods]:
        found[f"{name} step"] = stepper(make_training(options, trial, worker)), 1
    cached = make_training(options, {}, worker)
    steps = len(parts.data.train) // options.batch_size
    found["ArcFace step"] = stepper(cached), 1
    found["with loading"] = cached.run_epoch, steps
    if options.device == "cuda":
        uncached = make_training(options, {}, replace(worker, pixel_cache=0))
        found["uncached"] = uncached.run_epoch, steps
    width = parts.context.embedding_size
    plain = Incumbent(parts.build("backbone"), options.identities, width, worker.device)
    faces = PackedFaces(options.pack, options.image_size)
    batches = plain.batches(faces, options.batch_size, options.loaders)
    return found | {"plain loop, with loading": (lambda: plain.step(*next(batches)), 1)}


def read_options() -> argparse.Namespace:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if gpu else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--backbone", default="iresnet50" if gpu else "iresnet18")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction)
    # Each row keeps its activations' memory, so a large network may have no room for these two.
    parser.add_argument("--no-methods", dest="methods", action="store_false")
    for name, on_gpu, on_cpu in (
        *(("image-size", 112, 32), ("jpeg-size", 112, 64), ("batch-size", 256, 64)),
        *(("identities", 28_000, 600), ("images", 84_000, 1800), ("loaders", 8, 0)),
        *(("steps", 30, 5), ("rounds", 3, 5)),
    ):
        parser.add_argument(f"--{name}", type=int, default=on_gpu if gpu else on_cpu)
    return parser.parse_args()


def main() -> None:
    options = read_options()
    worker = make_worker(options)
    with tempfile.TemporaryDirectory() as scratch:
        options.pack = pack_drawn_faces(
            Path(scratch), options.images, options.identities, options.jpeg_size
        )
        study = make_study(options, {})
        parts = Assembly(study.cells[0].settings({}), study.data)
        work = rows(options, parts, worker)
        # Untimed, to compile and to fill the cache.
        Rounds(work, 1, options.steps, options.device)
        rounds = Rounds(work, options.rounds, options.steps, options.device)
        del work
        gc.collect()
        torch.cuda.empty_cache()
        later = in_new_process(start_up, options)

    print(f"{options.backbone}, {options.image_size} pixels, batch {options.batch_size}, ", end="")
    print(f"{options.identities:,} identities; {worker.describe()}", *worker.notices, sep="\n")
    for name in rounds.times:
        step = rounds.median(name)
        print(f"{name:44}{1000 * step:9.1f} ms{options.batch_size / step:9.1f} images/s")
    for name, pair in _RATIOS.items():
        if rounds.times.keys() >= set(pair):
            print(f"{name:44}{rounds.ratio(*pair)}")
    # The backward pass costs twice the forward pass.
    rate = 3 * footprint(parts).flops * options.batch_size / rounds.median("with loading")
    print(f"{'share of the measured matrix rate':44}{rate / matrix_rate(worker):9.2f}")
    print(f"{'start-up of a later trial':44}{later:9.1f} s")


if __name__ == "__main__":
    main()

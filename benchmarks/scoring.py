"""Time and memory of scoring the largest test sets, on generated embeddings.

    python -m benchmarks.scoring [--case all_pairs ijbc megaface] [--share 0.1 1] [--device cuda]

Each line is one assessment, intervals included, in a process of its own. The matrix products are
timed within that run, so the ratio to them holds on a busy machine too. With a device, the bytes
that are copied back from it are counted. `--device torch` takes that path on the CPU.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from analysis.measures.block_scores import BlockScores
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import BlockScorer, Embeddings, Protocol, numpy_scorer
from analysis.protocols.identification import Identification
from analysis.protocols.labels import Labels
from analysis.protocols.templates import Templates
from benchmarks.measuring import clocks, in_new_process, peak_bytes

_DIMENSIONS = 512
_ROWS_AT_ONCE = 4096
# A protocol, each image's identity, and the operating point.
Case = tuple[Protocol, NDArray[np.integer], float]


def all_pairs(share: float, random: np.random.Generator) -> Case:
    """VGGFace2's test set as one group, which has the most pairs."""
    sizes = random.normal(339, 100, round(500 * share)).clip(90)
    identity = random.choice(len(sizes), round(169_396 * share), p=sizes / sizes.sum())
    return AllPairs(), np.sort(identity), 1e-3


def ijbc(share: float, random: np.random.Generator) -> Case:
    people, probes = round(3_531 * share), round(19_593 * share)
    person = np.concatenate([np.arange(people), random.integers(people, size=probes)])
    template = np.arange(round(469_375 * share)) % len(person)
    chosen = np.sort(random.choice(people * probes, round(15_658_489 * share**2), replace=False))
    pairs = np.stack([chosen // probes, people + chosen % probes], axis=1).astype(np.uint16)
    media, weights = random.integers(4, size=len(template)), random.random(len(template), "f4")
    return Templates(template, media, weights, pairs), person[template], 1e-4


def megaface(share: float, random: np.random.Generator) -> Case:
    folders = 80 + random.integers(1000, size=round(1_000_000 * share))
    identity = np.concatenate([np.sort(np.arange(3_530) % 80), np.sort(folders)])
    return Identification(identity >= 80, np.zeros(len(identity), bool)), identity, 1e-6


CASES: dict[str, Callable[[float, np.random.Generator], Case]] = {
    case.__name__: case for case in (all_pairs, ijbc, megaface)
}


def draw_embeddings(identity: NDArray[np.integer], random: np.random.Generator) -> Embeddings:
    """Each identity's centre, under noise that makes some images hard to match."""
    centres = random.standard_normal((identity.max() + 1, _DIMENSIONS), np.float32)
    embeddings = np.empty((len(identity), _DIMENSIONS), np.float32)
    for start in range(0, len(identity), _ROWS_AT_ONCE):
        own = centres[identity[start : start + _ROWS_AT_ONCE]]
        noise = random.standard_normal(own.shape, np.float32)
        embeddings[start : start + len(own)] = own + noise * random.uniform(0.5, 3, (len(own), 1))
    return embeddings


def assess(name: str, share: float, device: str) -> str:
    logging.basicConfig(level=logging.INFO, format="  %(message)s")
    random = np.random.default_rng(0)
    protocol, identity, fmr = CASES[name](share, random)
    people = int(identity.max()) + 1
    names, groups = tuple(map(str, range(people))), np.zeros(people, np.int32)
    labels = Labels(identity.astype(np.int32), names, groups, ("all",))
    embeddings, products = draw_embeddings(identity, random), np.zeros(2)

    def timed(left: Embeddings, right: Embeddings) -> Embeddings | BlockScores:
        start = clocks()
        scores = scorer(left, right)
        products[:] += clocks() - start
        return scores

    with _scorer(device) as (scorer, copies):
        start = clocks()
        found = protocol.score(embeddings, labels, fmr, timed).assess()
        whole = clocks() - start
    (low, high), pairs = found.intervals["tmr"], np.sum(protocol.pair_counts(labels))
    return (
        f"{name} x {share:g}: {len(identity):,} images, {pairs:,} pairs; "
        f"TMR {found.measures['tmr']:.4f} [{low:.4f}, {high:.4f}] at FMR {fmr:g}\n"
        f"  {whole[0]:.1f} s, {whole[0] / products[0]:.2f} times the products "
        f"(CPU time: {whole[1]:.1f} s, {whole[1] / products[1]:.2f} times); "
        f"peak {peak_bytes() / 1e9:.2f} GB, of which embeddings {embeddings.nbytes / 1e9:.2f} GB"
    ) + (f"; {sum(copies) / 1e6:,.1f} MB copied back" if copies else "")


def read_pair_list(share: float) -> str:
    from trainers.data.formats.template_pairs import read_whole_numbers

    random, count = np.random.default_rng(0), round(15_658_489 * share**2)
    with tempfile.TemporaryDirectory() as scratch:
        rows = random.integers([187_956, 187_956, 2], size=(10_000, 3))
        lines = [f"{left} {right} {mated}\n" for left, right, mated in rows]
        with (path := Path(scratch, "pairs.txt")).open("w") as file:
            file.writelines(lines[line % len(lines)] for line in range(count))
        start = clocks()
        pairs = np.concatenate(list(read_whole_numbers(path, 3)))
        wall, cpu = clocks() - start
    return (
        f"  reading {len(pairs):,} pairs: {wall:.1f} s (CPU time: {cpu:.1f} s); "
        f"peak {peak_bytes() / 1e9:.2f} GB"
    )


@contextmanager
def _scorer(device: str) -> Iterator[tuple[BlockScorer, list[int]]]:
    """The scorer, and the bytes of each tensor that has become an array."""
    copies: list[int] = []
    if device == "cpu":
        yield numpy_scorer, copies
        return
    import torch

    from trainers.device_scores import torch_scorer
    from trainers.worker import Worker

    multiply = torch_scorer(Worker(torch.device("cpu" if device == "torch" else device)))
    as_array = torch.Tensor.numpy

    def finished(left: Embeddings, right: Embeddings) -> Embeddings | BlockScores:
        scores = multiply(left, right)
        if device != "torch":
            torch.cuda.synchronize()
        return scores

    def counted(tensor: torch.Tensor) -> Embeddings:
        copies.append(tensor.nbytes)
        return as_array(tensor)

    with mock.patch.object(torch.Tensor, "numpy", counted):
        yield finished, copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--share", nargs="+", type=float, default=[0.1, 1])
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for name in arguments.case:
        for share in arguments.share:
            print(in_new_process(assess, name, share, arguments.device), flush=True)
            if name == "ijbc":
                print(in_new_process(read_pair_list, share), flush=True)


if __name__ == "__main__":
    main()

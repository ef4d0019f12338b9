"""Whether weighting people equally steadies a paired difference between two models.

    python -m benchmarks.person_weights [--sets 100] [--only NAME]...

Each simulated set has new people, scored on all pairs by the product's own code. One model has less
noise than the other in the first group. "Signal" is the mean difference over its standard deviation
between sets, and "covers" is how often a set's 95% interval holds that mean.
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.measures.fairness import Array
from analysis.measures.metrics import PEOPLE, TOP_SHARE
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.labels import Labels
from analysis.uncertainty.assessment import Assessment
from analysis.verdicts.paired_test import paired_difference

Sizes = Callable[[np.random.Generator], NDArray[np.int64]]
# The images of each of 200 people, or of 500 where most have a single one.
SIZES: dict[str, Sizes] = {
    "3 to 6 images": lambda random: random.integers(3, 7, 200),
    "mild tail": lambda random: np.ceil(random.lognormal(1.3, 0.55, 200)).astype(np.int64),
    "LFW's tail, cut at 20": lambda random: random.zipf(2.2, 500).clip(max=20),
    "LFW's tail": lambda random: random.zipf(2.2, 500).clip(max=150),
}
COLUMNS = ("tmr", "fnmr/A", "fmr/A")
_FMR, _WIDTH = 1e-2, 32
_SHARED_BY_MODELS = 0.8
# Each group's noise within a person, for the baseline and for the better model.
_NOISE = np.array([[1.0, 0.8], [0.85, 0.8]])


def two_models(sizes: Sizes, random: np.random.Generator) -> Iterator[Assessment]:
    """People differ in how much their images vary, and in how close they lie to everyone."""
    counts = sizes(random)
    people, identity = len(counts), np.arange(len(counts), dtype=np.int32).repeat(counts)
    groups = np.arange(people, dtype=np.int32) % 2
    labels = Labels(identity, tuple(map(str, range(people))), groups, ("A", "B"))

    def draw() -> list[Array]:
        shapes = (people, _WIDTH), (len(identity), _WIDTH), people, len(identity)
        return [random.standard_normal(shape) for shape in shapes]

    shared = draw()
    for noise in _NOISE:
        centres, views, of_person, of_image = (
            np.sqrt(_SHARED_BY_MODELS) * common + np.sqrt(1 - _SHARED_BY_MODELS) * own
            for common, own in zip(shared, draw(), strict=True)
        )
        centres[:, 0] += 2
        spread = noise[labels.group] * np.exp(0.2 * of_person[identity] + 0.25 * of_image)
        embeddings = centres[identity] + spread[:, None] * views
        yield AllPairs().score(embeddings, labels, _FMR).assess()


def simulate(sizes: Sizes, sets: int) -> pd.DataFrame:
    """A row for each set and column: the difference, and the reach of its interval."""
    rows = []
    for index in range(sets):
        baseline, better = two_models(sizes, np.random.default_rng(index))
        share = max(baseline.measures[f"{TOP_SHARE}/{group}"] or 0 for group in baseline.groups)
        for column in COLUMNS:
            for by, prefix in (("pair", ""), ("person", PEOPLE)):
                samples = better.samples(prefix + column) - baseline.samples(prefix + column)
                found = paired_difference(samples[None])
                rows.append((column, by, share, found.mean, found.reach(0.05)))
    return pd.DataFrame(rows, columns=["column", "by", TOP_SHARE, "difference", "reach"])


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    keys = [rows["column"], rows["by"]]
    differences = rows["difference"].groupby(keys, sort=False)
    covers = (rows["difference"] - differences.transform("mean")).abs() <= rows["reach"]
    signal = differences.mean().abs() / differences.std()
    return pd.DataFrame({"signal": signal, "covers": covers.groupby(keys, sort=False).mean()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--only", action="append", choices=SIZES)
    options = parser.parse_args()
    for name in options.only or SIZES:
        rows = simulate(SIZES[name], options.sets)
        print(f"\n{name}: one person holds {rows[TOP_SHARE].median():.0%} of a group's mated pairs")
        print(summarise(rows).round(2).unstack().to_string(), flush=True)


if __name__ == "__main__":
    main()

"""Two sides of a comparison, paired by seed and by bootstrap resample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from analysis.measures.fairness import Array
from analysis.measures.people import steadier_column
from analysis.results.columns import VALIDATION
from analysis.verdicts.final_runs import FinalRuns, Finals, shared_seeds
from analysis.verdicts.paired_test import Difference, paired_difference

# Something measured in each run: from runs and their seeds to [seed, 1 + replicates, ...].
Quantity = Callable[[FinalRuns, Sequence[int]], Array]
# A cell with fewer seeds than a comparison lends it its variance only if it has this many.
_PEER_SEEDS = 3


def column(name: str) -> Quantity:
    return lambda runs, seeds: runs.samples(name, seeds)


@dataclass(frozen=True, eq=False)
class Contrast:
    """A method's runs and those that it is judged against, on one data set.

    A comparison has one configuration on each side. An ablated factor's effect has several, which
    are averaged.
    """

    ours: Sequence[FinalRuns]
    theirs: Sequence[FinalRuns]
    peers: Sequence[tuple[FinalRuns, FinalRuns | None]] = ()
    """Other cells, whose seed variance is pooled. Each is set against either side or, where a
    post-processing is judged, against its own raw runs.
    """
    validation: "Contrast | None" = None
    """The same two sides on validation, if this data set is a test set."""

    @cached_property
    def seeds(self) -> list[int]:
        return shared_seeds([*self.ours, *self.theirs])

    @property
    def is_fixed(self) -> bool:
        """Whether both sides are references, which are compared over identities alone."""
        return all(runs.is_fixed for runs in (*self.ours, *self.theirs))

    @property
    def groups(self) -> tuple[str, ...]:
        return self.ours[0].first.groups

    def steadier(self, name: str) -> str:
        """This result column, or its people-weighted form if one person holds many of the pairs."""
        runs = [run for each in (*self.ours, *self.theirs) for run in each.by_seed.values()]
        return steadier_column([run.measures for run in runs], name)

    def sides(self, quantity: Quantity) -> tuple[Array, Array]:
        ours, theirs = (
            np.mean([quantity(runs, self.seeds) for runs in side], axis=0)
            for side in (self.ours, self.theirs)
        )
        return ours, theirs

    def means(self, name: str) -> tuple[float, float]:
        """Each side's mean of a result column."""
        ours, theirs = (float(side[:, 0].mean()) for side in self.sides(column(name)))
        return ours, theirs

    def difference(self, quantity: Quantity) -> Difference:
        """Ours less theirs."""
        ours, theirs = self.sides(quantity)
        peers = []
        for peer, raw in self.peers:
            # With adaptive seeds, a peer may have stopped sooner.
            seeds = [s for s in self.seeds if s in peer.by_seed and s in (raw or peer).by_seed]
            if seeds and len(seeds) >= min(_PEER_SEEDS, len(self.seeds)):
                has = np.isin(self.seeds, seeds)
                against = [quantity(raw, seeds)] * 2 if raw else [ours[has], theirs[has]]
                peers.append(np.full((2, len(self.seeds)), np.nan))
                peers[-1][:, has] = [(quantity(peer, seeds) - each)[:, 0] for each in against]
        return self.estimate(ours - theirs, np.array(peers) if peers else None)

    def estimate(self, samples: Array, peers: Array | None = None) -> Difference:
        """`paired_difference`, for anything that was computed from the two sides."""
        return replace(paired_difference(samples, peers), is_fixed=self.is_fixed)


def contrast_of(
    runs: FinalRuns, other: FinalRuns, finals: Finals, baselines: Mapping[str, str | None]
) -> Contrast:
    """These two, with their peers and their runs on validation. `baselines` are by cell.

    A reference is no peer, having no seeds, and a comparison with one gets no peers. What a seed
    does to all cells alike does not cancel there, so their variances would only repeat this one's.
    """
    if runs.is_fixed or other.is_fixed:
        return with_validation(Contrast([runs], [other]), finals)
    peers: dict[str, tuple[FinalRuns, FinalRuns | None]] = {}
    for cell in (cell for cell in baselines if baselines[cell] == baselines.get(runs.cell)):
        peer, raw = (finals.get((runs.dataset, cell, each.postprocess)) for each in (runs, other))
        if peer and raw and not peer.is_fixed and peer.config not in (runs.config, other.config):
            peers.setdefault(peer.config, (peer, None if raw is peer else raw))
    return with_validation(Contrast([runs], [other], list(peers.values())), finals)


def with_validation(contrast: Contrast, finals: Finals) -> Contrast:
    keys = [
        [(VALIDATION, *runs.key[1:]) for runs in side] for side in (contrast.ours, contrast.theirs)
    ]
    if contrast.ours[0].dataset == VALIDATION or not finals.keys() >= {*keys[0], *keys[1]}:
        return contrast
    ours, theirs = ([finals[key] for key in side] for side in keys)
    return replace(contrast, validation=Contrast(ours, theirs))

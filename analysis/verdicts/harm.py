"""Whether a method recognises some group worse, which no fairness measure shows by itself.

Damaging one group's embeddings removes its false matches, and so can lower FPD. The checks here
use each group's TMR at its own threshold, which such damage lowers and a shift of scores does not.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from analysis.fronts.floors import GroupsBelowFloor
from analysis.measures.band import band_name
from analysis.measures.fairness import Array
from analysis.measures.metrics import BAND, OWN_TMR, group_column
from analysis.results.columns import RAW
from analysis.verdicts.contrast import Contrast, Quantity, column
from analysis.verdicts.final_runs import FinalRuns, Finals
from analysis.verdicts.paired_test import Difference, paired_difference

# The share of its TMR that a group may lose without counting as harmed.
TOLERANCE = 0.01
# The share that counts as a large loss.
_LARGE_LOSS = 0.1
# The same at the shared threshold, where one operating point's noise is not averaged away.
_LARGE_SHARED_LOSS = 0.2
# Two-sided, and so a one-sided test at 5%. It is uncorrected, since it only withholds praise.
_HARM_ALPHA = 0.1
# Over all groups. Being below a floor takes a configuration off the front.
_FLOOR_ALPHA = 0.05


def harms(contrast: Contrast) -> Iterator[str]:
    """A sentence for each group whose TMR fell, at its own threshold or far at the shared one.

    That threshold can rest on three false matches, so the TMR is averaged over the band of FMRs.
    A small group can lose much before a test shows it, so a large loss also counts untested,
    unless validation's other identities of that group speak against it.
    """
    for group in contrast.groups:
        name = group_column(BAND + OWN_TMR, group)
        ours, theirs = contrast.means(name)
        found = contrast.difference(column(name))
        is_shown = found.mean + found.reach(_HARM_ALPHA) < -TOLERANCE * theirs
        there = contrast.validation
        is_refuted = there and there.seeds and _kept_share(there, name) >= 1 - _LARGE_LOSS
        if is_shown or (_kept_share(contrast, name) < 1 - _LARGE_LOSS and not is_refuted):
            yield (
                f"{group} is recognised worse: its TMR at its own threshold, averaged over FMR "
                f"{band_name(contrast.ours[0].first.fmr or 0)}, fell from {theirs:.3g} to "
                f"{ours:.3g}."
            )
        elif _is_shut_out(contrast, group):
            ours, theirs = (1 - rate for rate in contrast.means(group_column("fnmr", group)))
            yield (
                f"{group} is rejected far more often than an equal FMR requires: its TMR at the "
                f"shared threshold fell from {theirs:.3g} to {ours:.3g}."
            )


def _is_shut_out(contrast: Contrast, group: str) -> bool:
    """Whether a shift of the group's scores overshot, here and on validation if that has the group.

    Evening out the FMRs may cost a group what its own threshold would, and no more.
    """
    kept = []
    for each in filter(None, (contrast, contrast.validation)):
        if each.seeds and group in each.groups:
            ours, theirs = (1 - rate for rate in each.means(group_column("fnmr", group)))
            due = min(theirs, each.means(group_column(OWN_TMR, group))[1])
            kept.append(ours >= (1 - _LARGE_SHARED_LOSS) * due or np.isnan(ours + due))
    return not any(kept)


def below_floor(contrast: Contrast, share: float) -> list[str]:
    """The groups whose TMR is, by its paired interval, below this share of the baseline's.

    The floor holds at the group's own threshold, and at the shared one too, or a shift of its
    scores could reject the group outright. There it is a share of the lower of the baseline's two
    TMRs, since evening out the FMRs must cost the group that had the most false matches.
    """
    if not share or not contrast.seeds or len(contrast.groups) < 2:
        return []
    alpha, found = _FLOOR_ALPHA / len(contrast.groups), []
    for group in contrast.groups:
        own, theirs_own = contrast.sides(column(group_column(OWN_TMR, group)))
        shared, theirs_shared = contrast.sides(_shared_tmr(group))
        lower = min(theirs_own, theirs_shared, key=lambda samples: samples[:, 0].mean())
        margins = (own - share * theirs_own, shared - share * lower)
        if any(_is_negative(paired_difference(margin), alpha) for margin in margins):
            found.append(group)
    return found


def groups_below_floor(
    finals: Finals, baselines: Mapping[str, str | None], share: float
) -> GroupsBelowFloor:
    """Every configuration against its baseline's raw scores. `baselines` are by cell."""
    found = {}
    for runs in finals.values():
        baseline = finals.get((runs.dataset, baselines.get(runs.cell) or "", RAW))
        if baseline and (groups := below_floor(Contrast([runs], [baseline]), share)):
            found[runs.dataset, runs.cell, runs.config, runs.postprocess] = groups
    return found


def _kept_share(contrast: Contrast, name: str) -> float:
    """Our mean over theirs. It is NaN for a group that the data set lacks."""
    ours, theirs = contrast.means(name)
    return ours / theirs if theirs else np.nan


def _shared_tmr(group: str) -> Quantity:
    def tmr(runs: FinalRuns, seeds: Sequence[int]) -> Array:
        return 1 - runs.samples(group_column("fnmr", group), seeds)

    return tmr


def _is_negative(found: Difference, alpha: float) -> bool:
    return bool(np.less(found.mean + found.reach(alpha), 0))

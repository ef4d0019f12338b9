"""Rates that are steadier than those at one threshold, and each group's TMR at its own threshold.

An operating point leaves few false matches, so FPD there is noisy, and noise makes groups look
uneven. A *band* rate is the mean of the rate at one, three and ten times the target FMR. The search
ranks by band measures, and verdicts on FPD test them. All of this comes from the score histograms.
"""

import numpy as np
from numpy.typing import NDArray

from analysis.measures.fairness import differentials, spreads
from analysis.measures.histograms import Histograms
from analysis.measures.metrics import BAND, OWN_TMR, Measures, format_rate, group_column

_MULTIPLES = (1, 3, 10)
# Above this FMR, errors no longer come from the tail that the operating point is in.
_MAX_FMR = 0.1


def band_of(fmr: float) -> list[float]:
    """The FMRs that a band rate is averaged over."""
    multiples = (float(f"{multiple * fmr:.12g}") for multiple in _MULTIPLES)
    return [each for each in multiples if each <= max(fmr, _MAX_FMR)]


def band_name(fmr: float) -> str:
    """Such as "1e-3 to 1e-2"."""
    return " to ".join(dict.fromkeys(map(format_rate, (fmr, band_of(fmr)[-1]))))


def band_measures(histograms: Histograms, fmr: float) -> Measures:
    """`band_tmr`, `band_fpd` and the other fairness measures, and each group's rates behind them.

    Also `own_tmr/<group>`: the TMR at the threshold that gives this group alone the target FMR.
    Shifting a group's scores leaves it as it is, and damaging the group's embeddings lowers it.
    `band_own_tmr/<group>` is its mean over the band.
    """
    false_matches, misses = histograms.errors()
    impostors, mated = false_matches[:, 0], misses[:, -1]
    if not impostors.any() or not mated.any():
        return {}
    edges = [_edge_for(false_matches.sum(axis=0), each) for each in band_of(fmr)]
    band_matches, band_misses = (
        np.array([_at(own, edges) for own in errors]) for errors in (false_matches, misses)
    )
    found = {f"{BAND}tmr": 1 - band_misses.sum() / mated.sum()}
    if len(histograms.groups) > 1:
        with np.errstate(invalid="ignore"):
            rates = {"fmr": band_matches / impostors, "fnmr": band_misses / mated}
        uneven = differentials(*(spreads(own[np.isfinite(own)]) for own in rates.values()))
        found |= {BAND + name: value for name, value in uneven.items()}
        for index, group in enumerate(histograms.groups):
            found |= {group_column(BAND + kind, group): own[index] for kind, own in rates.items()}
            tmrs = [own_tmr(false_matches[index], misses[index], each) for each in band_of(fmr)]
            found[group_column(OWN_TMR, group)] = tmrs[0]
            found[group_column(BAND + OWN_TMR, group)] = np.mean(tmrs)
    return {name: None if np.isnan(value) else float(value) for name, value in found.items()}


def own_tmr(false_matches: NDArray[np.int64], misses: NDArray[np.int64], fmr: float) -> float:
    """From one group's errors at each of the bins' edges."""
    if not false_matches[0] or not misses[-1]:
        return np.nan
    return 1 - _at(misses, [_edge_for(false_matches, fmr)]) / misses[-1]


def _edge_for(false_matches: NDArray[np.int64], fmr: float) -> float:
    """The position among the bins' edges, interpolated, at which falling counts pass this FMR."""
    allowed = fmr * false_matches[0]
    last = int((false_matches >= allowed).sum()) - 1
    return last + (false_matches[last] - allowed) / (false_matches[last] - false_matches[last + 1])


def _at(errors: NDArray[np.int64], edges: list[float]) -> float:
    """The mean number of errors at these positions."""
    return float(np.interp(edges, np.arange(len(errors)), errors).mean())

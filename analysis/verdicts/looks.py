"""Adaptive seeds: when a comparison needs no more of them, and what each look may spend.

With `seeds: {start, max}`, validation is looked at after a few fixed numbers of seeds. The test
verdict is made once, at the level allotted to the look where the seeds stopped. Validation and test
share each seed's luck, so the levels of all the looks add up to the comparison's own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from analysis.results.claims import Claim
from analysis.results.columns import VALIDATION
from analysis.verdicts.contrast import contrast_of
from analysis.verdicts.final_runs import Finals
from analysis.verdicts.judge import tested_difference
from analysis.verdicts.paired_test import FAMILY_ALPHA, Difference

# The shares of the level, by the number of looks.
_SHARES = {1: (1.0,), 2: (0.3, 0.7), 3: (0.2, 0.25, 0.55)}
# A comparison is given up if this many standard errors more would still bring no verdict.
_BENEFIT_OF_THE_DOUBT = 0.5


def alpha_share(looks: Sequence[int], seeds: int) -> float:
    """The share of its level that a verdict on this many seeds gets. Fixed seeds have one look."""
    earlier = sum(look < seeds for look in looks[:-1])
    return _SHARES[max(1, len(looks))][earlier]


def open_claims(
    claims: Sequence[Claim],
    family_size: int,
    finals: Finals,
    baselines: Mapping[str, str | None],
    looks: Sequence[int],
) -> list[Claim]:
    """Those that get more seeds. Only runs on validation are read."""
    found = []
    for claim in claims:
        runs = finals.get((VALIDATION, claim.cell, claim.postprocess))
        other = finals.get((VALIDATION, claim.against, claim.against_postprocess))
        if runs and other and (contrast := contrast_of(runs, other, finals, baselines)).seeds:
            difference = tested_difference(contrast, claim.metric)
            if _is_open(difference, FAMILY_ALPHA / family_size, looks):
                found.append(claim)
    return found


def _is_open(on_validation: Difference, alpha: float, looks: Sequence[int]) -> bool:
    """Whether more seeds could change the verdict: it is neither clear already nor hopeless.

    Only the noise of the seeds counts, as more seeds remove no other.
    """
    now = replace(on_validation, identity_variance=0, bootstrap_variance=0)
    if now.seeds < 2 or now.sign(alpha * alpha_share(looks, now.seeds)):
        return False
    last = replace(now, seeds=looks[-1], freedom=now.freedom + looks[-1] - now.seeds)
    hoped = abs(now.mean) + _BENEFIT_OF_THE_DOUBT * (now.seed_variance / now.seeds) ** 0.5
    return bool(hoped > last.reach(alpha * alpha_share(looks, last.seeds)))

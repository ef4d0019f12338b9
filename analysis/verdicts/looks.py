"""Adaptive seeds: when a comparison needs no more of them, and the level of its verdict.

With `seeds: {start, max}`, validation is looked at after a few fixed numbers of seeds, and the test
verdict is made once, when they stop. Validation and test share each seed's luck, so stopping on a
clear result could carry a false one over. So a result is clear only at 15% of the comparison's
level, and the verdict gets 90%. Stopping on a hopeless result gives some of the level back.
The three constants hold the error rate together, for up to eight looks and however much luck the
sets share. The tests simulate this for one claim, so change none of them alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from analysis.measures.metrics import metric_of
from analysis.results.claims import Claim
from analysis.results.columns import VALIDATION
from analysis.verdicts.contrast import Contrast, contrast_of
from analysis.verdicts.final_runs import Finals, claim_sides
from analysis.verdicts.judge import tested_difference
from analysis.verdicts.paired_test import FAMILY_ALPHA, Difference

# The shares of a comparison's level at which it is clear on validation, and gets its verdict.
_CLEAR_SHARE, _VERDICT_SHARE = 0.15, 0.9
# A claim is hopeless if its difference, moved by this many standard errors in its method's favour,
# would get no verdict at the last look. So a doubtful loss is given up sooner than a doubtful gain.
_BENEFIT_OF_THE_DOUBT = 0.5


def alpha_share(looks: Sequence[int]) -> float:
    """The share of its level that a verdict gets. Fixed seeds have one look, and get it all."""
    return _VERDICT_SHARE if len(looks) > 1 else 1


def verdict_alpha(family_size: int, looks: Sequence[int]) -> float:
    """The level of each verdict in a family of this size."""
    return FAMILY_ALPHA / family_size * alpha_share(looks)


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
        runs, other = claim_sides(claim, VALIDATION, finals)
        if runs and other and not (runs.is_fixed and other.is_fixed):
            contrast = contrast_of(runs, other, finals, baselines)
            # Failed runs can leave too few shared seeds to judge by.
            if len(contrast.seeds) < 2 or _is_open(
                _gain(contrast, claim.metric), FAMILY_ALPHA / family_size, looks
            ):
                found.append(claim)
    return found


def _gain(contrast: Contrast, measure: str) -> Difference:
    """The tested difference, signed so that above zero the claim's method is the better one."""
    found = tested_difference(contrast, measure)
    return found if metric_of(measure).higher_is_better else replace(found, mean=-found.mean)


def _is_open(gain: Difference, alpha: float, looks: Sequence[int]) -> bool:
    """Whether the claim is neither clear already nor hopeless.

    Only the noise of the seeds counts, as more seeds remove no other.
    """
    now = replace(gain, identity_variance=0, bootstrap_variance=0)
    if now.sign(alpha * _CLEAR_SHARE):
        return False
    last = replace(now, seeds=looks[-1], freedom=now.freedom + looks[-1] - now.seeds)
    hoped = now.mean + _BENEFIT_OF_THE_DOUBT * (now.seed_variance / now.seeds) ** 0.5
    return bool(abs(hoped) > last.reach(alpha * alpha_share(looks)))

"""Says when a fairness figure is missing, or means less than it seems to."""

from collections.abc import Iterator, Sequence

from analysis.errors import name_some
from analysis.measures.metrics import Measures, format_rate, group_column

# Below this many errors, chance alone moves a differential more than most methods do.
ENOUGH_ERRORS = 100
# These are the rests of sentences that begin with a data set's name.
NO_GROUPS = "has no groups, or only one, so it has no fairness measures."
NO_IDENTITIES = (
    "names no identities, so its pairs were resampled as if independent. Where people recur in "
    "several pairs, the intervals are too narrow and the fair levels too low."
)


def lacking_pairs(groups: Sequence[str]) -> str:
    return (
        f"lacks mated or non-mated pairs of {name_some(groups)}, which its fairness measures "
        "therefore leave out in part."
    )


def too_few_false_matches(false_matches: int, impostors: int, fmr: float) -> str | None:
    """The rest of a sentence that begins with a data set's name, or None if there are enough."""
    if false_matches >= ENOUGH_ERRORS:
        return None
    # With a little to spare, because it is rounded to two digits.
    enough = float(f"{ENOUGH_ERRORS * 1.05 / impostors:.2g}")
    advice = (
        f"An FMR of {format_rate(enough)} would give enough."
        if enough < 0.2
        else "It has too few pairs for any usual FMR."
    )
    count = f"only {false_matches}" if false_matches else "no"
    where = f"FMR {format_rate(float(f'{fmr:.3g}'))}" if fmr else "this threshold"
    return (
        f"yields {count} false match{'' if false_matches == 1 else 'es'} at {where}, so its FPD is "
        f"mostly chance. {advice}"
    )


def cautions(
    name: str, measures: Measures, groups: Sequence[str], fmr: float | None, skipped: float
) -> Iterator[str]:
    """`name` begins each sentence. `skipped` is the share of draws that left a group empty."""
    if len(groups) < 2:
        yield f"{name} {NO_GROUPS}"
        return
    kinds = ("fmr", "fnmr")
    if lacking := [g for g in groups if any(measures[group_column(k, g)] is None for k in kinds)]:
        yield f"{name} {lacking_pairs(lacking)}"
    false_matches, impostors, misses = (
        int(measures[count] or 0) for count in ("false_matches", "impostors", "false_non_matches")
    )
    if impostors and (
        few := too_few_false_matches(false_matches, impostors, fmr or false_matches / impostors)
    ):
        yield f"{name} {few}"
    if misses < ENOUGH_ERRORS:
        yield (
            f"{name} has only {misses} false non-match{'' if misses == 1 else 'es'}, so its FND is "
            "mostly chance. A lower FMR would give more."
        )
    if skipped > 0.01:
        yield (
            f"{name} has a group with so few identities that {skipped:.0%} of bootstrap "
            "resamples left it without pairs. Its intervals are unreliable."
        )

"""Says when a fairness figure is missing, or means less than it seems to."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from analysis.errors import name_some
from analysis.measures.fairness import Array
from analysis.measures.metrics import IDENTITIES, TOP_SHARE, Measures, format_rate, group_column
from analysis.measures.people import LARGE_SHARE

# Below this many errors, chance alone moves a differential more than most methods do.
ENOUGH_ERRORS = 100
# With fewer people in a group the same is true at any FMR, since errors cluster by person.
ENOUGH_PEOPLE = 40
# An interval of FPD that is wider tells few models apart.
_WIDE = 0.5
# A variance this many times that of independent pairs comes mostly from the choice of people.
_CLUSTERED = 3
# A person with this many times an equal share of the pairs stands out.
_UNEQUAL = 3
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


def too_few_false_matches(
    false_matches: int, impostors: int, fmr: float, lacks_people: bool
) -> str | None:
    """The rest of a sentence that begins with a data set's name, or None if there are enough."""
    if false_matches >= ENOUGH_ERRORS:
        return None
    # With a little to spare, because it is rounded to two digits.
    enough = float(f"{ENOUGH_ERRORS * 1.05 / impostors:.2g}")
    if enough >= 0.2:
        advice = "It has too few pairs for any usual FMR."
    elif lacks_people:
        advice = (
            f"An FMR of {format_rate(enough)} would give {ENOUGH_ERRORS}, but FPD would stay "
            "uncertain without more identities."
        )
    else:
        advice = f"An FMR of {format_rate(enough)} would give enough."
    count = f"only {false_matches}" if false_matches else "no"
    where = f"FMR {format_rate(float(f'{fmr:.3g}'))}" if fmr else "this threshold"
    return (
        f"yields {count} false match{'' if false_matches == 1 else 'es'} at {where}, so its FPD is "
        f"mostly chance. {advice}"
    )


def too_few_people(people: Mapping[str, int], remedy: str) -> str | None:
    """As `too_few_false_matches`, from each group's number of identities."""
    few = sorted((count, group) for group, count in people.items() if count < ENOUGH_PEOPLE)
    if not few:
        return None
    counts = name_some([f"{group} has {count}" for count, group in few])
    return (
        f"has too few identities for a steady FPD at any FMR: {counts}. Each group needs about "
        f"{ENOUGH_PEOPLE} or more, and more images of the same people help little. {remedy}"
    )


def _limited_by_people(
    measures: Measures,
    groups: Sequence[str],
    interval: tuple[float, float] | None,
    deviations: Mapping[str, Array],
) -> str | None:
    """Where FPD's interval is wide, and the bootstrap shows that more errors would not mend it."""
    if interval is None or interval[1] - interval[0] < _WIDE:
        return None
    pooled, noise = measures["fmr"] or 0, {}
    for group in groups:
        if pooled and (column := group_column("fmr", group)) in deviations:
            # The variance of the group's FMR, and that of independent pairs at the same rate.
            rate = max(measures[column] or 0, pooled)
            independent = rate / (measures[group_column("impostors", group)] or 1)
            noise[group] = max(float(np.mean(deviations[column] ** 2)), independent), independent
    if not noise:
        return None
    group = max(noise, key=noise.__getitem__)
    people = measures.get(group_column(IDENTITIES, group))
    if noise[group][0] < _CLUSTERED * noise[group][1] and (people or math.inf) >= ENOUGH_PEOPLE:
        return None
    return (
        f"leaves one model's FPD anywhere from {interval[0]:.2f} to {interval[1]:.2f}. The limit "
        f"is the {f'{people:,}' if people else 'number of'} identities of {group}, so a higher FMR "
        "would help little. Four times as many would about halve that interval."
    )


def _one_person(measures: Measures, groups: Sequence[str]) -> str | None:
    """Where one person holds a large share of the mated pairs, and far more than an equal one."""
    held = []
    for group in groups:
        share, people = (
            measures.get(group_column(name, group) if len(groups) > 1 else name) or 0
            for name in (TOP_SHARE, IDENTITIES)
        )
        if share >= LARGE_SHARE and share * people > _UNEQUAL:
            held.append(f"{share:.0%} of {f'those of {group}' if len(groups) > 1 else 'them'}")
    if not held:
        return None
    return (
        f"has mated pairs that are shared unevenly: one person holds {name_some(held)}. Such a "
        "person can decide TMR, FNMR and FND, so read the rates by person beside them."
    )


def cautions(
    measures: Measures,
    groups: Sequence[str],
    fmr: float | None,
    skipped: float,
    fpd_interval: tuple[float, float] | None,
    deviations: Mapping[str, Array],
) -> Iterator[str]:
    """The rests of sentences. `skipped` is the share of draws that left a group empty.

    `deviations` are those of a bootstrap over identities, and empty where none are known.
    """
    uneven = filter(None, [_one_person(measures, groups)])
    if len(groups) < 2:
        yield NO_GROUPS
        yield from uneven
        return
    kinds = ("fmr", "fnmr")
    if lacking := [g for g in groups if any(measures[group_column(k, g)] is None for k in kinds)]:
        yield lacking_pairs(lacking)
    false_matches, impostors, misses = (
        int(measures[count] or 0) for count in ("false_matches", "impostors", "false_non_matches")
    )
    limit = _limited_by_people(measures, groups, fpd_interval, deviations)
    people = (measures.get(group_column(IDENTITIES, group)) or math.inf for group in groups)
    lacks_people = bool(limit) or min(people) < ENOUGH_PEOPLE
    if impostors:
        rate = fmr or false_matches / impostors
        if few := too_few_false_matches(false_matches, impostors, rate, lacks_people):
            yield few
    if limit:
        yield limit
    if misses < ENOUGH_ERRORS:
        yield (
            f"has only {misses} false non-match{'' if misses == 1 else 'es'}, so its FND is "
            "mostly chance. A lower FMR would give more."
        )
    yield from uneven
    if skipped > 0.01:
        yield (
            f"has a group with so few identities that {skipped:.0%} of bootstrap "
            "resamples left it without pairs. Its intervals are unreliable."
        )

"""How many seeds some results rest on, in words."""

from collections.abc import Collection


def seed_count(counts: Collection[float]) -> str:
    ends = dict.fromkeys(f"{end(counts):.0f}" for end in (min, max))
    return f"{' to '.join(ends)} {'seed' if list(ends) == ['1'] else 'seeds'}"

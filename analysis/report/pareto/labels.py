"""Writes names beside points. `textalloc` finds the room, and the clearest of its tries is kept."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
import textalloc
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from analysis.measures.fairness import Array

# In typographic points: the room kept around a mark, and the gap that needs no leader line.
_CLEARANCE, _BESIDE = 2.6, 8.0
# For each try, the least and the most distance of a name from its point. Where points are close,
# names that stand back from them leave room for clear leader lines.
_TRIES = ((4.5, 40), (9, 70), (4.5, 100), (9, 100), (13, 100), (4.5, 70), (9, 130))
# A try's cost, its missing names, and its artists, which are not on the axes.
_Try = tuple[float, list[int], list[Artist]]


def label_points(
    axes: Axes, names: Sequence[str], bold: list[bool], points: Array, lines: list[Array]
) -> list[int]:
    """Name the first of the `points`, the most important first, clear of all points and lines.

    Returns the positions of the names that found no room.
    """
    tries: list[_Try] = []
    # A name across a line is better than no name, so each further round keeps clear of less.
    for turn in range(3 * len(_TRIES) if names else 0):
        is_later = turn >= len(_TRIES)
        if any(c < 5 * len(names) or (is_later and not missing) for c, missing, _ in tries):
            break
        tries.append(_try(axes, names, bold, points, [] if is_later else lines, turn))
    _, missing, artists = min(tries, key=lambda each: each[0], default=(0, [], []))
    for artist in artists:
        axes.add_artist(artist)
    return missing


def _try(
    axes: Axes, names: Sequence[str], bold: list[bool], points: Array, lines: list[Array], turn: int
) -> _Try:
    pixels = axes.figure.dpi / 72
    share, (least, most) = pixels / axes.bbox.width, _TRIES[turn % len(_TRIES)]
    # The first names always choose first, and the others in a new order each time.
    weights = np.random.default_rng(turn).uniform(0.3, 1, len(names))
    order = np.argsort(np.arange(len(names)) * weights)
    # textalloc prints a line if no name fits.
    with contextlib.redirect_stdout(io.StringIO()):
        _, _, texts, leaders = textalloc.allocate(
            axes,
            *points[order].T,
            [names[index] for index in order],
            x_scatter=points[:, 0],
            y_scatter=points[:, 1],
            scatter_sizes=np.full(len(points), _CLEARANCE * pixels),
            x_lines=[line[:, 0] for line in lines] or None,
            y_lines=[line[:, 1] for line in lines] or None,
            textsize=8,
            fontweight=["bold" if bold[index] else "normal" for index in order],
            margin=1.8 * share,
            min_distance=least * share,
            max_distance=most * share,
            nbr_candidates=400,
            draw_all=False,
            avoid_label_lines_overlap=True,
            avoid_crossing_label_lines=turn < 2 * len(_TRIES),
            plot_kwargs={"c": "#555555", "linewidth": 0.4, "zorder": 2.9},
            va="center",
            linespacing=1,
            zorder=6,
        )
    places, cost = axes.transData.transform(points) / pixels, 0.0
    artists: list[Artist] = []
    for index, text, leader in zip(order, texts, leaders, strict=True):
        if text is None:
            cost += 2000 + 20_000 / (1 + index) ** 2
            continue
        box = text.get_window_extent()
        nearest = places.clip(box.min / pixels, box.max / pixels)
        gaps = np.linalg.norm(nearest - places, axis=1)
        text.set_bbox({"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0})
        # A name that is about as near to another point needs its leader too.
        needs_leader = leader and (gaps[index] > _BESIDE or (gaps < gaps[index] + 6).sum() > 1)
        if needs_leader:
            # It misleads if it is too short to see, or runs through another point.
            path = np.linspace(nearest[index], places[index], 20)[:, None]
            crossed = (np.linalg.norm(path - places, axis=2).min(axis=0) < _CLEARANCE).sum() - 1
            cost += gaps[index] / 2 + (30 + 150 / (1 + index)) * (crossed + (gaps[index] < _BESIDE))
        for artist in filter(None, (text, leader)):
            artist.remove()
        artists += [text, leader] if needs_leader else [text]
    return cost, [index for index, text in zip(order, texts, strict=True) if text is None], artists

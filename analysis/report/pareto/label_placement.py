"""Places labels beside points so that they cover nothing. All lengths are typographic points."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from analysis.measures.fairness import Array

_CLEARANCE = 1.5
_BESIDE = 2.5  # a label this close to its marker needs no leader line
_GAPS = (_BESIDE, 10, 16, 24, 34, 46, 60, 80)
_ANGLES = np.radians(np.arange(0, 360, 15))
# What a spot costs, as the extra distance that is worth going to avoid it.
_CROSSING_COST = 25
_SLANT_COST = 2
WORST_COST = 50  # beyond it, an optional label is more clutter than help


@dataclass(frozen=True)
class Placement:
    centre: Array
    leader: Array | None  # from the marker's edge to the label's
    cost: float


def place_labels(
    sizes: dict[int, Array],
    optional: Collection[int],
    centres: Array,
    radii: Array,
    lines: Array,
    area: Array,
) -> dict[int, Placement]:
    """Place labels greedily, in the order given. One that fits nowhere is left out.

    `sizes` maps a marker's index to its label's width and height. `lines` holds segments, each as
    two points. Labels stay between the origin and `area`.
    """
    markers = np.stack([centres - radii[:, None], centres + radii[:, None]], axis=1)
    labels, leaders = np.empty((0, 2, 2)), np.empty((0, 2, 2))
    gaps, angles = (grid.ravel() for grid in np.meshgrid(_GAPS, _ANGLES, indexing="ij"))
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    # Directions stretched to the unit square: the side or corner of a label that faces its marker.
    outward = directions / np.abs(directions).max(axis=1, keepdims=True)
    placed = {}
    for index, size in sizes.items():
        starts = centres[index] + directions * radii[index]
        ends = centres[index] + outward * (radii[index] + gaps[:, None])
        middles = ends + outward * size / 2
        boxes = np.stack([middles - size / 2 - _CLEARANCE, middles + size / 2 + _CLEARANCE], axis=1)
        links = np.stack([starts, ends], axis=1)
        # Markers that a reader could take this label to name.
        rivals = (radii > radii[index] / 2) & (np.abs(centres - centres[index]).max(axis=1) > 1)
        nearest_rival = _distances(boxes, centres[rivals]).min(axis=1, initial=np.inf)
        is_clearly_own = nearest_rival > _distances(boxes, centres[[index]])[:, 0] + 4
        usable = (
            (boxes[:, 0] >= 0).all(axis=1)
            & (boxes[:, 1] <= area).all(axis=1)
            & ~_overlap(boxes, np.concatenate([markers, labels])).any(axis=1)
            & ~_crossed(boxes, np.concatenate([lines, leaders])).any(axis=1)
            & ~_crossed(labels, links).any(axis=0)
            & ((gaps > _BESIDE) | is_clearly_own)
        )
        crossings = _crossed(markers[rivals], links).sum(axis=0) + _meet(links, leaders).sum(axis=1)
        cost = gaps + _CROSSING_COST * crossings + _SLANT_COST * np.abs(np.sin(2 * angles))
        best = np.where(usable, cost.round(6), np.inf).argmin()
        if not usable[best] or cost[best] > (WORST_COST if index in optional else np.inf):
            continue
        labels = np.concatenate([labels, boxes[[best]]])
        if gaps[best] > _BESIDE:
            leaders = np.concatenate([leaders, links[[best]]])
        leader = links[best] if gaps[best] > _BESIDE else None
        placed[index] = Placement(middles[best], leader, cost[best])
    return placed


def _distances(boxes: Array, points: Array) -> Array:
    nearest = np.clip(points, boxes[:, None, 0], boxes[:, None, 1])
    return np.linalg.norm(nearest - points, axis=2)


def _overlap(boxes: Array, others: Array) -> NDArray[np.bool_]:
    by_axis = (boxes[:, None, 0] < others[:, 1]) & (boxes[:, None, 1] > others[:, 0])
    return by_axis[..., 0] & by_axis[..., 1]


def _side(segments: Array, points: Array) -> Array:
    """Signed, by the side of each segment's line (columns) on which each point (rows) lies."""
    along, offset = segments[:, 1] - segments[:, 0], points[:, None] - segments[:, 0]
    return along[:, 0] * offset[..., 1] - along[:, 1] * offset[..., 0]


def _crossed(boxes: Array, segments: Array) -> NDArray[np.bool_]:
    """Whether each box (rows) is touched by each segment (columns)."""
    corners = [np.column_stack([boxes[:, i, 0], boxes[:, j, 1]]) for i in (0, 1) for j in (0, 1)]
    sides = np.stack([_side(segments, corner) for corner in corners])
    straddles = (sides.min(axis=0) <= 0) & (sides.max(axis=0) >= 0)
    return straddles & _overlap(boxes, np.sort(segments, axis=1))


def _meet(segments: Array, others: Array) -> NDArray[np.bool_]:
    def straddle(first: Array, second: Array) -> NDArray[np.bool_]:
        return _side(second, first[:, 0]) * _side(second, first[:, 1]) < 0

    return straddle(segments, others) & straddle(others, segments).T

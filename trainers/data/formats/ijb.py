"""Reads IJB-B and IJB-C as insightface ships them: `loose_crop/` beside `meta/`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.protocols.base import Protocol
from analysis.protocols.templates import Templates
from trainers.data.formats.pair_lists import (
    find_named,
    find_one,
    read_numbers,
    read_rows,
    slashed,
    unexpected,
    usable_templates,
)
from trainers.data.formats.template_pairs import read_whole_numbers, template_numbers
from trainers.data.image_set import ImageSet
from trainers.data.images.image_files import ImageFiles
from trainers.data.reading.checking import checked_set, label_images
from trainers.data.reading.reader import Format, ReadOptions

_FACES = "ijb?_face_tid_mid.txt"


def _read(root: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    faces = find_one(root, _FACES)
    meta, prefix = faces.parent, faces.name[:4].lower()
    names, ids, media = _read_faces(faces)
    points = _read_points(find_one(meta, f"{prefix}_name_5pts_score.txt"), names)
    known, template = np.unique(ids, return_inverse=True)

    path = find_one(meta, f"{prefix}_template_pair_label.txt")
    parts = [
        (template_numbers(path, rows[:, :2], known), rows[:, 2] > 0)
        for rows in read_whole_numbers(path, 3)
    ]
    pairs, mated = (np.concatenate(part) for part in zip(*parts, strict=True))
    people = _name_people(known, pairs[mated], _read_subjects(meta, prefix))
    person = label_images(people).identity
    if len(wrong := pairs[~mated & (person[pairs[:, 0]] == person[pairs[:, 1]])]):
        left, right = known[wrong[0]]
        raise InputError(
            f"{path} calls templates {left} and {right} different people, but its mated pairs or "
            "the 1:N lists make them one"
        )

    labels = label_images([people[number] for number in template])
    source = ImageFiles.of(find_one(root, "loose_crop"), names)
    images, kept = checked_set(source, labels, options, points[:, :10].reshape(-1, 5, 2))
    compared = None if options.protocol == "all_pairs" else pairs
    protocol = Templates(template, media, points[:, 10].astype(np.float32), compared)
    return replace(images, local_names=True), usable_templates(protocol, kept, options.problems)


def _read_faces(path: Path) -> tuple[list[str], NDArray[np.int64], NDArray[np.int64]]:
    names: list[str] = []
    numbers: list[int] = []
    for place, fields in read_rows(path, fewest=3):
        if len(fields) != 3 or not all(n.isdecimal() and len(n) < 10 for n in fields[1:]):
            raise unexpected(place, fields, "an image, its template id and its media id")
        names.append(slashed(fields[0]))
        numbers += map(int, fields[1:])
    return names, np.array(numbers[::2]), np.array(numbers[1::2])


def _read_points(path: Path, names: list[str]) -> NDArray[np.float64]:
    """Per image, five points and the detector's score."""
    points, count = np.zeros((len(names), 11)), 0
    for count, (place, fields) in enumerate(read_rows(path, fewest=12), 1):
        if len(fields) != 12:
            raise unexpected(place, fields, "an image, five points x y and a score")
        if count > len(names) or slashed(fields[0]) != names[count - 1]:
            raise InputError(f"{place}: the list of templates does not have {fields[0]} here")
        points[count - 1] = read_numbers(place, fields[1:])
        if not 0 <= points[count - 1, 10] < np.inf:
            raise unexpected(place, fields[-1:], "a detector score of 0 or more")
    if count < len(names):
        raise InputError(f"{path} has {count:,} of the {len(names):,} images. Is it cut off?")
    return points


def _read_subjects(meta: Path, prefix: str) -> dict[int, str]:
    """Subject ids by template, if the 1:N lists are there to give them."""
    subjects = {}
    for path in find_named(meta, f"{prefix}_1n_*.csv"):
        for place, fields in read_rows(path, fewest=2):
            if len(fields) < 2 or not fields[0].isdecimal():
                raise unexpected(place, fields, "a template and a subject")
            subjects[int(fields[0])] = fields[1]
    return subjects


def _name_people(
    known: NDArray[np.integer], mated: NDArray[np.integer], subjects: dict[int, str]
) -> list[str]:
    """Name each template's person. Templates that mated pairs link get the same name."""
    # SciPy is slow to import, and no other reader needs it.
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(mated)), tuple(mated.T)), (len(known), len(known)))
    components = csgraph.connected_components(links, directed=False)[1].tolist()
    members = list(zip(components, known.tolist(), strict=True))
    names = {component: f"template {id}" for component, id in reversed(members)}
    names |= {component: subjects[id] for component, id in members if id in subjects}
    return [names[component] for component in components]


IJB = Format("ijb", lambda path: bool(find_named(path, _FACES)), _read)

"""Reads RFW's layout: `data/<group>/<identity>/` beside `txts/<group>/<group>_pairs.txt`."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from analysis.errors import InputError
from analysis.protocols.pair_list import PairList
from trainers.data.folders import index_files, list_images, plain
from trainers.data.image_set import ImageSet

# An identity's name and the number that ends its image's file name.
_Photo = tuple[str, int]


def is_rfw(root: Path) -> bool:
    return (root / "data").is_dir() and (root / "txts").is_dir()


def read_rfw_pairs(root: Path) -> tuple[ImageSet, PairList]:
    """The pair lists, and the images that they use."""
    files = list_images(root / "data")
    if len(files[0]) != 3:
        raise InputError(f"{root / 'data'} must hold <group>/<identity>/<image> folders")
    positions: dict[tuple[str, _Photo], list[int]] = {}
    for position, (group, identity, file) in enumerate(files):
        number = Path(file).stem.rpartition("_")[2]
        if number.isdecimal():
            positions.setdefault((group, (plain(identity), int(number))), []).append(position)
    pairs = []
    # A group that has a list and no images must not drop out of the fairness measures unnoticed.
    listed = sorted(
        folder.name
        for folder in (root / "txts").glob("*/")
        if (folder / f"{folder.name}_pairs.txt").exists()
    )
    for group in dict.fromkeys([*(parts[0] for parts in files), *listed]):
        path = root / "txts" / group / f"{group}_pairs.txt"
        for line, photos in _read_pair_list(path):
            for name, index in photos:
                if (group, (name, index)) not in positions:
                    missing = root / "data" / group / name / f"{name}_{index:04d}.jpg"
                    raise InputError(f"{path}, line {line}: there is no image {missing}")
                first, *others = positions[group, (name, index)]
                if others:
                    both = " and ".join("/".join(files[at]) for at in (first, others[0]))
                    raise InputError(f"{path}, line {line}: {both} are both image {index}")
            pairs.append([positions[group, photo][0] for photo in photos])
    used, renumbered = np.unique(pairs, return_inverse=True)
    images = index_files(root / "data", [files[position] for position in used])
    return images, PairList(renumbered.reshape(-1, 2))


def _read_pair_list(path: Path) -> Iterator[tuple[int, tuple[_Photo, _Photo]]]:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the pair list {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not text.replace('"', "").strip():
        raise InputError(f"the pair list {path} is empty")
    for number, line in enumerate(plain(text).splitlines(), 1):
        # Names may hold spaces only where tabs part the fields.
        parts = line.split("\t" if line.strip().count("\t") > 1 else None)
        fields = [field.strip().strip('"') for field in parts]
        match [field for field in fields if field]:
            case []:
                continue
            case [name, first, second] if (first + second).isdecimal():
                yield number, ((name, int(first)), (name, int(second)))
            case [name, first, other, second] if (first + second).isdecimal():
                yield number, ((name, int(first)), (other, int(second)))
            case _:
                raise InputError(
                    f"{path}, line {number}: expected 'name 1 2' or 'name 1 other 2', "
                    f"not {line[:80]!r}"
                )

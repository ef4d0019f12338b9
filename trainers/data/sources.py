"""Opens a data set in whichever format it has."""

from difflib import get_close_matches
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import Protocol
from analysis.protocols.labels import Labels
from trainers.data import synthetic
from trainers.data.folders import read_folders
from trainers.data.image_set import ImageSet
from trainers.data.rfw import is_rfw, read_rfw_pairs
from trainers.identifiers import digest

Format = Literal["folders", "rfw"]
ProtocolName = Literal["pairs", "all_pairs"]


def open_path(
    path: Path, format: Format | None, protocol: ProtocolName | None
) -> tuple[ImageSet, Protocol]:
    """A set's images and pairs. With no protocol named, its own pair list is used if it has one."""
    if not path.exists():
        beside = sorted(entry.name for entry in path.parent.glob("*/"))
        nearest = get_close_matches(path.name, [*beside, "synthetic"], n=1, cutoff=0.8)
        advice = f". Did you mean '{nearest[0]}'?" if nearest else ""
        raise InputError(f"{path} does not exist{advice}")
    if not path.is_dir():
        raise InputError(f"{path} is not a folder")
    if format == "rfw" or (format is None and is_rfw(path)):
        if protocol == "all_pairs":
            return read_folders(path / "data"), AllPairs()
        return read_rfw_pairs(path)
    if protocol == "pairs":
        raise InputError(f"{path} has no pair lists. Use `protocol: all_pairs`.")
    return read_folders(path), AllPairs()


def open_synthetic(settings: synthetic.SyntheticSettings, population: str) -> ImageSet:
    faces = synthetic.SyntheticFaces(settings, population)
    first_images = np.unique(faces.identity, return_index=True)[1]
    labels = Labels(
        faces.identity,
        tuple(faces.identity_names),
        faces.group[first_images],
        tuple(faces.group_names),
    )
    # The settings decide every pixel, so they stand in for the content.
    content = digest(synthetic.REVISION, settings.model_dump(exclude_none=True), population)
    rows = np.arange(len(faces.identity))
    hashes = np.uint64(int(content, 16)) ^ rows.astype(np.uint64)
    columns = {
        name: pd.Categorical.from_codes(marked.astype(np.int8), ["no", "yes"])
        for name, marked in (("blurred", faces.blurred), ("occluded", faces.occluded))
    }
    return ImageSet(faces, rows, hashes, labels, synthetic=True, yaw=faces.yaw, columns=columns)

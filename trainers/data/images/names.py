"""Stores a million file names compactly."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Names:
    """A list of paths held in a few arrays, which Ray workers can share, unlike Python strings."""

    folders: tuple[str, ...]
    """The distinct folders. Each ends in a slash, or is empty."""
    folder: NDArray[np.unsignedinteger]
    """Each path's index into `folders`."""
    ends: NDArray[np.unsignedinteger]
    """Where each path's file name ends in `text`, which holds them all end to end."""
    text: NDArray[np.uint8]

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Names":
        folders: dict[str, int] = {}
        folder, ends, text = [], [], bytearray()
        for path in paths:
            cut = path.rfind("/") + 1
            folder.append(folders.setdefault(path[:cut], len(folders)))
            text += os.fsencode(path[cut:])
            ends.append(len(text))
        return cls(
            tuple(folders),
            np.array(folder, np.min_scalar_type(len(folders))),
            np.array(ends, np.min_scalar_type(len(text))),
            np.frombuffer(text, np.uint8),
        )

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> str:
        last = self.text[self.ends[index - 1] if index else 0 : self.ends[index]]
        return self.folders[self.folder[index]] + os.fsdecode(last.tobytes())

    def __iter__(self) -> Iterator[str]:
        text, start = self.text.tobytes(), 0
        for folder, end in zip(self.folder.tolist(), self.ends.tolist(), strict=True):
            yield self.folders[folder] + os.fsdecode(text[start:end])
            start = end

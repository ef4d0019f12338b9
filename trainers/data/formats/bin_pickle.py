"""Finds the images and labels in an insightface `.bin`, which is a pickle, without unpickling it.

`_follow` interprets the pickle's opcodes with placeholder objects, so nothing that the file names
is imported or called. An image is kept only as its offset, so each opcode costs little memory.
"""

import pickletools
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from trainers.data.images.encoded import MAX_BYTES

# CFP-FP, the largest of the usual sets, takes 14,000 images of 6 kB at 25 instructions each.
MAX_INSTRUCTIONS = 4_000_000
_MAX_NAME_BYTES = 100

_STRINGS = {"BYTEARRAY8", "BINBYTES8", "BINUNICODE8"} | {
    f"{short}BIN{kind}" for short in ("", "SHORT_") for kind in ("STRING", "BYTES", "UNICODE")
}
_NUMBERS = {"INT", "BININT", "BININT1", "BININT2", "LONG1"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NAMES = {"_codecs encode", "numpy ndarray", "numpy dtype"} | {
    f"numpy.{core}.{name}"
    for core in ("core", "_core")
    for name in ("multiarray _reconstruct", "multiarray scalar", "numeric _frombuffer")
}


@dataclass(frozen=True, slots=True)
class _String:
    """Where the instruction that holds a string starts, and how long the string is."""

    offset: int
    length: int


@dataclass(slots=True)
class _Call:
    """A call that the pickle asks for, recorded and never made."""

    name: str
    arguments: Any
    state: Any = None


class _Bounded:
    """Wraps a file to cap each read, so that a false length in the pickle cannot fill memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.tell = file, file.tell

    def read(self, count: int) -> bytes:
        if count > MAX_BYTES:
            raise ValueError(f"it claims an image of over {MAX_BYTES >> 20} MB")
        return self._file.read(count)

    def readline(self) -> bytes:
        return self._file.readline(_MAX_NAME_BYTES)


def index_bin(path: Path) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each image's offset for `read_string`, and whether each consecutive pair is mated."""
    with path.open("rb") as file:
        try:
            match _follow(file):
                case [list() | tuple() as images, flags] if images:
                    offsets = np.array([_image(image).offset for image in images], np.int64)
                    mated = _flags(flags, file)
                case _:
                    raise ValueError("it does not hold (images, issame)")
            if len(offsets) != 2 * len(mated):
                raise ValueError(f"it has {len(offsets):,} images for {len(mated):,} pairs")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, ValueError) else "its instructions make no sense"
            raise InputError(
                f"{path} is damaged, or is not an insightface verification set: {cause}"
            ) from None
    return offsets, mated


def read_string(file: BinaryIO, offset: int) -> bytes:
    file.seek(offset)
    value: Any = next(pickletools.genops(cast(BinaryIO, _Bounded(file))))[1]
    return value.encode("latin-1") if isinstance(value, str) else bytes(value)


def _follow(file: BinaryIO) -> Any:
    """Run the pickle's stack machine on placeholders, and return the object that it builds."""
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[int, Any] = {}
    value: Any
    instructions = pickletools.genops(cast(BinaryIO, _Bounded(file)))
    for instruction, value, offset in islice(instructions, MAX_INSTRUCTIONS):
        match code := instruction.name:
            case "PROTO" | "FRAME":
                pass
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if value is None else value] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[value])
            case _ if code in _STRINGS:
                stack.append(_String(cast(int, offset), len(value)))
            case _ if code in _NUMBERS or code in _CONSTANTS:
                stack.append(_CONSTANTS.get(code, value))
            case "EMPTY_LIST":
                stack.append([])
            case "MARK":
                below.append(stack)
                stack = []
            case "TUPLE":
                below[-1].append(tuple(stack))
                stack = below.pop()
            case "APPENDS":
                below[-1][-1].extend(stack)
                stack = below.pop()
            case "APPEND":
                stack[-2].append(stack.pop())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(reversed([stack.pop() for _ in range(int(code[-1]))])))
            case "GLOBAL":
                stack.append(_allowed(value))
            case "STACK_GLOBAL":
                stack[-2:] = [_allowed(" ".join(_word(part, file) for part in stack[-2:]))]
            case "REDUCE":
                stack[-2:] = [_Call(stack[-2], stack[-1])]
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "STOP":
                return stack.pop()
            case _:
                raise ValueError(f"it holds the instruction {code}, which images do not need")
    raise ValueError(f"it has over {MAX_INSTRUCTIONS:,} instructions")


def _allowed(name: str) -> str:
    if name not in _NAMES:
        raise ValueError(f"it asks to run {name.replace(' ', '.')!r}, which was not done")
    return name.partition(" ")[2]


def _word(string: _String, file: BinaryIO) -> str:
    if string.length > _MAX_NAME_BYTES:
        raise ValueError("it holds a name that is too long")
    place = file.tell()
    word = read_string(file, string.offset).decode("latin-1")
    file.seek(place)
    return word


def _content(item: Any) -> tuple[_String, Any, Any]:
    """The bytes of a string, an array or a NumPy scalar, with its dtype and shape if it has any."""
    dtype = shape = None
    match item:
        case _Call("_reconstruct", _, (_, shape, dtype, _, item)):
            pass
        case _Call("_frombuffer", (item, dtype, shape, *_)):
            pass
        case _Call("scalar", (dtype, item)):
            pass
    match item:
        case _Call("encode", (_String() as string, _)) | (_String() as string):
            return string, dtype, shape
    raise ValueError("it holds something that is neither an image file nor a label")


def _image(item: Any) -> _String:
    string, _, shape = _content(item)
    if shape not in (None, (string.length,), (string.length, 1)):
        raise ValueError("it holds arrays of pixels, not JPEG or PNG files")
    return string


def _flags(flags: Any, file: BinaryIO) -> NDArray[np.bool_]:
    if not isinstance(flags, list | tuple):
        return _numbers(flags, file) != 0
    if any(not isinstance(flag, int) and _content(flag)[0].length > 8 for flag in flags):
        raise ValueError("its labels are not true or false")
    return np.array(
        [bool(flag if isinstance(flag, int) else _numbers(flag, file).item()) for flag in flags]
    )


def _numbers(item: Any, file: BinaryIO) -> NDArray[np.integer]:
    string, dtype, _ = _content(item)
    code = _word(dtype.arguments[0], file)
    if code not in ("b1", "u1", "i1", "i4", "i8"):
        raise ValueError("its labels are not true or false")
    return np.frombuffer(read_string(file, string.offset), code)

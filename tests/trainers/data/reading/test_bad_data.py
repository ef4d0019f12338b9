"""Images that are skipped, excluded or refused."""

import os
import shutil
import struct
import zlib

import pytest

from analysis.errors import InputError
from tests.trainers.data.support import (
    all_problems,
    face_names,
    opened,
    picture,
    write,
    write_faces,
)
from trainers.data.images import survey


def test_skipped_images_are_counted_per_group_and_leave_a_clean_copy(faces):
    broken = [write(faces / f"B/b1/{n}.png", b"") for n in range(2)]
    images = opened(faces, bad_images="skip")
    assert images.left_out == {"skipped": {"A": 0, "B": 2}}
    assert "(A 0 of 6, B 2 of 6): B/b1/0.png (empty file)" in images.warnings[0]
    shutil.rmtree(broken[0].parent)
    assert images.fingerprint == opened(faces).fingerprint


def test_an_exclusion_list_removes_identities_and_images(faces, tmp_path):
    write(faces / "B/b2/1.png", b"")
    listed = write(
        tmp_path / "not.txt", "# in LFW\r\na1\r\nB\\b2\\1.png\r\nnobody\r\n".encode("utf-16")
    )
    images = opened(faces, exclude=listed)
    assert images.left_out == {"excluded": {"A": 2, "B": 1}}
    assert images.labels.identity_names == ("a0", "a2", "b0", "b1", "b2")
    assert images.warnings[0].endswith(": nobody.")


def test_what_is_too_large_or_no_plain_image_is_refused_without_decoding(faces):
    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
    png = picture()
    write(
        faces / "A/a0/wide.png",
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
    )
    os.truncate(write(faces / "A/a0/long.png", png), 1 << 33)
    write(faces / "A/a0/script.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")
    os.mkfifo(faces / "A/a0/pipe.png")
    (faces / "A/a0/loop").symlink_to(faces)
    images, (message,) = all_problems(faces)
    assert len(images) == 12
    for part in (
        "limit of 64 megapixels",
        "limit of 64 MB",
        "script.jpg (not an image",
        "not a file",
    ):
        assert part in message


def test_other_processes_find_what_this_one_does(faces, tmp_path, monkeypatch):
    write(faces / "B/b1/0.png", b"text")
    expected = opened(faces, bad_images="skip")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(survey, "_PROCESSES_FROM", 1)
    monkeypatch.setattr(survey, "_MAX_WORKERS", 2)
    images = opened(faces, bad_images="skip")
    assert (images.fingerprint, images.warnings) == (expected.fingerprint, expected.warnings)


def test_images_of_a_type_that_is_not_read_are_named(tmp_path):
    expected = opened(write_faces(tmp_path, face_names())).fingerprint
    write(tmp_path / "B/b9/1.GIF", picture(format="GIF"))
    images = opened(tmp_path)
    assert images.fingerprint == expected and "B/b9/1.GIF" in images.warnings[0]
    with pytest.raises(InputError, match="Convert them"):
        opened(tmp_path / "B/b9")

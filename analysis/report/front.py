"""Writes fronts to a file, in the format that its suffix names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from analysis.errors import InputError, suggest
from analysis.fronts import Front
from analysis.report.plain_table import LISTED
from analysis.tables import write_csv

SUFFIXES = (".png", ".pdf", ".svg", ".html", ".csv")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"Cannot tell a format from the name '{path.name}'. {suggest(path.suffix, SUFFIXES)}"
        )


def save_fronts(fronts: Sequence[Front], path: Path, *, keep_axes: bool = False) -> None:
    """A figure or a page with a panel for each front, or a CSV table of their members.

    The first two objectives are x and y, but TMR or accuracy goes on y unless `keep_axes` is set.
    """
    check_suffix(path)
    if not keep_axes:
        fronts = [_accuracy_upward(front) for front in fronts]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Each drawing library takes a second to import, so only the one in use is loaded.
        match path.suffix.lower():
            case ".csv":
                write_csv(pd.concat([_member_table(front) for front in fronts]), path)
            case ".html":
                from analysis.report.page import save_page

                save_page(fronts, path)
            case _:
                from analysis.report.figure import save_figure

                save_figure(fronts, path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _accuracy_upward(front: Front) -> Front:
    names = list(front.objectives)
    names[:2] = sorted(names[:2], key=lambda name: (name == "tmr", name == "accuracy"))
    return replace(front, objectives={name: front.objectives[name] for name in names})


def _member_table(front: Front) -> pd.DataFrame:
    members = front.members.drop(columns=["on_front", "below_floor"])
    if front.dataset:
        members = members.assign(dataset=front.dataset, chosen_on=front.chosen_on)
    if front.target_fmr is not None:
        members["target_fmr"] = front.target_fmr
    if (front.points["role"] == LISTED).any():
        # What a plain table never had would only be noise in its front.
        unused = ["cell", "config", "postprocess", "role"]
        unused += [] if members["synthetic"].any() else ["synthetic"]
        unused += list(front.points.columns[front.points.isna().all()])
        members = members.drop(columns=unused)
    return members

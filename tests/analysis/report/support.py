import re
import shutil
import subprocess
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from analysis.report.canvas import drawing


def compile_latex(tables, two_columns=False, figures=()):
    """The text of an article with the tables and figures. Anything beyond a page's edge fails."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("install texlive-latex-recommended and poppler-utils to compile the tables")
    with tempfile.TemporaryDirectory() as folder:
        for path in tables:
            shutil.copy(path, folder)
        body = "".join(rf"\input{{{path.name}}}\clearpage" + "\n" for path in tables)
        for path in figures:
            caption = path.with_suffix(".caption.tex")
            body += rf"\begin{{figure}}\includegraphics{{{path}}}\input{{{caption}}}\end{{figure}}"
        page = r"\usepackage[textwidth=6.875in,columnsep=0.3125in]{geometry}"
        Path(folder, "paper.tex").write_text(
            rf"\documentclass{'[twocolumn]' * two_columns}{{article}}{page * two_columns}"
            r"\usepackage{booktabs,graphicx}"
            rf"\begin{{document}}{body}\end{{document}}"
        )

        def run(*command):
            done = subprocess.run(
                command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
            )
            assert done.returncode == 0, done.stdout[-1500:]
            return done.stdout

        log = run("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex")
        assert not re.findall(r"Overfull.*|Float too large.*|.*multiply defined", log)
        return run("pdftotext", "-layout", "paper.pdf", "-")


def lines(axes, kind):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_gid() == kind]


# By the start of an axis's title, or of its panel's.
RANGES = {"FPD": (0, 1), "FND": (0, 1)} | dict.fromkeys(
    ["TMR (%)", "FMR (%)", "FNMR (%)"], (0, 100)
)


def drawn_texts(figure):
    """Each text that rendering really draws, with its box."""
    found = []
    with pytest.MonkeyPatch.context() as patch, drawing():
        draw = Text.draw

        def recording(text, renderer):
            if text.get_visible() and text.get_text().strip():
                found.append((text, text.get_window_extent(renderer).frozen()))
            draw(text, renderer)

        patch.setattr(Text, "draw", recording)
        figure.canvas.draw()
    return found


def print_faults(figure):
    """What would keep a figure out of a paper: bad text, and axes beyond a measure's range."""
    texts, faults = drawn_texts(figure), []
    assert texts
    for text, box in texts:
        words = text.get_text()
        faults += [f"too small: {words}"] * (text.get_fontsize() < 7)
        is_inside = (box.min > -1).all() and (box.max < figure.bbox.max + 1).all()
        faults += [f"cut: {words}"] * (not is_inside or "…" in words)
    for (one, box), (other, theirs) in combinations(texts, 2):
        # The boxes of slanted texts overlap where their letters do not.
        is_slanted = one.get_rotation() % 90 and other.get_rotation() % 90
        if box.padded(-1).overlaps(theirs.padded(-1)) and not is_slanted:
            faults.append(f"overlap: {one.get_text()} and {other.get_text()}")
    for axes in figure.axes:
        titles = axes.get_xlabel(), axes.get_ylabel() or axes.get_title("left")
        for title, limits in zip(titles, (axes.get_xlim(), axes.get_ylim()), strict=True):
            for start, (low, high) in RANGES.items():
                if title.startswith(start) and not low <= limits[0] < limits[1] <= high + 1e-9:
                    faults.append(f"out of range: {title}")
        marks = [mark for line in lines(axes, "points") for mark in line]
        for centre in axes.transData.transform(np.reshape(marks, (-1, 2))):
            mark = Bbox([centre - 2 * figure.dpi / 72, centre + 2 * figure.dpi / 72])
            covering = (text for text in axes.texts if text.get_window_extent().overlaps(mark))
            faults += [f"covers a point: {text.get_text()}" for text in covering]
    return faults

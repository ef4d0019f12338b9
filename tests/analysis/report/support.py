import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def compile_latex(tables):
    """The text of an article that inputs the tables. Anything beyond a page's edge fails."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("install texlive-latex-recommended and poppler-utils to compile the tables")
    with tempfile.TemporaryDirectory() as folder:
        for path in tables:
            shutil.copy(path, folder)
        body = "".join(rf"\input{{{path.name}}}\clearpage" + "\n" for path in tables)
        Path(folder, "paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs,graphicx}"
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

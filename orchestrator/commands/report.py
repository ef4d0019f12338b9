"""`fairsweep report`: writes a study's report and tables again."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from analysis.errors import InputError, StorageError
from analysis.report.write import write_report
from analysis.verdicts.findings import Findings
from orchestrator.console import console
from orchestrator.outputs.findings import stored_findings, stored_summary
from orchestrator.outputs.publish import copy_report, publish_report
from orchestrator.store.files import SUMMARY, Files, stored_results

# Where a report with chosen or renamed rows goes by default, within the output folder.
_PAPER = "paper"


def run(
    output: str, *, cells: Sequence[str] = (), rename: Sequence[str] = (), out: str | None = None
) -> None:
    """The study's own report always has every cell under its own name, as scripts expect."""
    is_own = not (cells or rename or out)
    target = Files(output if is_own else out or Files(output).within(_PAPER))
    if not is_own and target.exists(SUMMARY):
        raise InputError(
            f"{target.describe()} is a study's output folder, and keeps its own report. Choose "
            "another --out."
        )
    try:
        with tempfile.TemporaryDirectory(prefix="fairsweep-") as scratch:
            if is_own:
                results = stored_results(output)
                findings = publish_report(stored_summary(target), results, target, Path(scratch))
            else:
                findings, chosen, _ = stored_findings(output, cells, rename)
                write_report(findings, Path(scratch), chosen)
                copy_report(Path(scratch), target, spare_others=True)
    except OSError as error:
        raise StorageError(
            f"cannot write to {target.describe()}: {error.strerror or error}"
        ) from error
    _print(findings)
    console.print(f"\nWrote {target.describe('report.html')}")


def _print(findings: Findings) -> None:
    console.print("\n".join(findings.conclusion))
    for warning in findings.warnings:
        console.print(f"Warning: {warning}")

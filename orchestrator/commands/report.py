"""`fairsweep report`: writes a study's report and tables again."""

import tempfile
from pathlib import Path

from pydantic import ValidationError

from analysis.errors import InputError, StorageError
from analysis.results.study_summary import StudySummary
from orchestrator.console import console
from orchestrator.outputs.publish import publish_report
from orchestrator.store.files import SUMMARY, DamagedRecordError, Files, stored_results


def run(output: str) -> None:
    files, results = Files(output), stored_results(output)
    try:
        summary = StudySummary.model_validate(files.read_record(SUMMARY))
    except (OSError, DamagedRecordError, ValidationError):
        raise InputError(
            f"{files.describe(SUMMARY)} is missing or damaged. Run the sweep again, which "
            "writes it and trains nothing twice."
        ) from None
    try:
        with tempfile.TemporaryDirectory(prefix="fairsweep-") as scratch:
            findings = publish_report(summary, results, files, Path(scratch))
    except OSError as error:
        raise StorageError(
            f"cannot write to {files.describe()}: {error.strerror or error}"
        ) from error
    console.print("\n".join(findings.conclusion))
    for warning in findings.warnings:
        console.print(f"Warning: {warning}")
    console.print(f"\nWrote {files.describe('report.html')}")

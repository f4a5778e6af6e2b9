"""The folder of each series' result, and the notes by which a stopped cohort goes on where it was."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pulmonode.plugin.export.cohort_tables import NODULES_TABLE, SERIES_TABLE
from pulmonode.schema.findings import Findings
from pulmonode.schema.outputs import is_output_file
from pulmonode.schema.reasons import Status

FINDINGS_FILE = "findings.json"
_NOTES = ".resume"


class ResultFolders:
    def __init__(self, out: Path) -> None:
        self.out = out
        self._owners: dict[str, object] = {SERIES_TABLE: None, NODULES_TABLE: None}
        (out / _NOTES).mkdir(parents=True, exist_ok=True)

    def holds(self, folder: Path) -> bool:
        """Whether a folder is one of ours, which is no input even where it lies among them."""
        return folder.parent.samefile(self.out) and (folder.name == _NOTES or (folder / FINDINGS_FILE).exists())

    def claim(self, name: str, owner: str) -> str:
        """A folder's name. It is the wanted one, unless that is no safe name or another scan of this run has it."""
        safe = re.sub(r"[^\w.+ -]|^\.", "_", name).encode()[:128].decode(errors="ignore")
        if self._owners.setdefault(safe.casefold(), owner) == owner:
            return safe
        return f"{safe}-{hashlib.sha256(owner.encode(errors='replace')).hexdigest()[:8]}"

    def write_files(self, name: str, files: Mapping[str, bytes]) -> None:
        """Put these in the place of an earlier result."""
        folder = self.out / name
        folder.mkdir(exist_ok=True)
        (self.out / _NOTES / name).unlink(missing_ok=True)
        for stale in folder.iterdir():
            if is_output_file(stale.name):
                stale.unlink()
        for file_name, data in files.items():
            (folder / file_name).write_bytes(data)

    def finish(self, name: str, findings: Findings, signature: str) -> None:
        """`signature` stands for all that the result was made from. A failure is tried again by the next run."""
        folder = self.out / name
        (folder / FINDINGS_FILE).write_text(findings.to_json())
        if findings.status is not Status.FAILED:
            (self.out / _NOTES / name).write_text(_note(folder, signature))

    def finished(self, name: str, signature: str) -> Findings | None:
        """An earlier run's result, if it was made from the same and is still whole."""
        try:
            is_whole = (self.out / _NOTES / name).read_text() == _note(self.out / name, signature)
        except (FileNotFoundError, UnicodeError):
            return None
        return self.read(name) if is_whole else None

    def read(self, name: str) -> Findings | None:
        try:
            return Findings.from_json((self.out / name / FINDINGS_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def names(self) -> Iterator[str]:
        return (path.parent.name for path in sorted(self.out.glob(f"*/{FINDINGS_FILE}")))


def _note(folder: Path, signature: str) -> str:
    files = sorted(path for path in folder.iterdir() if is_output_file(path.name) or path.name == FINDINGS_FILE)
    return json.dumps({"signature": signature, "bytes": {path.name: path.stat().st_size for path in files}})

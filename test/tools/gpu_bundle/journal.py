"""The results, each on disk as soon as it is known, so that a later run resumes."""

import contextlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

from gpu_bundle.setting import Record


class Journal:
    """Lines of JSON that are only ever appended. Those of a run under other conditions stay, and are not read."""

    def __init__(self, path: Path, conditions: dict[str, Any]) -> None:
        self._path, self._run = path, f"{zlib.crc32(json.dumps(conditions, sort_keys=True).encode()):08x}"
        self.records: dict[str, Record] = {}
        text = path.read_text(errors="replace") if path.exists() else ""
        for line in text.splitlines():
            with contextlib.suppress(ValueError):  # a line that a crash cut short
                entry = json.loads(line)
                if entry.pop("run") == self._run and "case" in entry:
                    self.records[entry.pop("case")] = entry
        self._append(conditions, "\n" if text and not text.endswith("\n") else "")

    def add(self, case: str, record: Record) -> None:
        self.records[case] = record
        self._append({"case": case} | record)

    def _append(self, entry: dict[str, Any], prefix: str = "") -> None:
        with self._path.open("a") as file:
            print(prefix + json.dumps({"run": self._run} | entry), file=file, flush=True)
            os.fsync(file.fileno())

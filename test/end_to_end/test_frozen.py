"""The tests of a released version say what users were promised, so a change must fit them and not edit them."""

import hashlib
from pathlib import Path

HERE = Path(__file__).parent


def test_no_file_of_a_released_version_has_changed_or_gone():
    """A new file in one of those folders gets a new line in frozen.sha256. No line there may change."""
    frozen = dict(line.split()[::-1] for line in (HERE / "frozen.sha256").read_text().splitlines())
    files = [path for path in HERE.glob("version_*/*") if path.is_file()]
    assert {str(path.relative_to(HERE)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files} == frozen

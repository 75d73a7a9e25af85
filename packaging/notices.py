"""Gathers the notices of the system's libraries in a program: notices.py LINKER_INPUTS LLVM_HEADERS OUTPUT

LINKER_INPUTS comes from the linker's --dependency-file, so a library that joins the link cannot be forgotten.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

COMMON_LICENSES = Path("/usr/share/common-licenses")
HEADING = "fxc includes code from the packages below. Their terms cover that code, and not the rest of fxc.\n"
RULE = "=" * 80

Notice = tuple[str, str]  # its title and its text


def dpkg_query(*words: str) -> str:
    try:
        return subprocess.run(["dpkg-query", *words], check=True, stdout=subprocess.PIPE, text=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"each linked library must come from a Debian package, for its notice: {error}") from None


def linked_packages(inputs: str) -> list[str]:
    archives = {Path(name).resolve() for name in re.findall(r"^(.+\.a):$", inputs, re.MULTILINE)}
    owners = dpkg_query("--search", *(str(path) for path in archives if path.name != "libfxc.a"))
    return sorted({line.split(": ")[0] for line in owners.splitlines()})


def package_notices(packages: list[str]) -> Iterator[Notice]:
    releases: dict[str, list[str]] = {}  # by text, which packages from one source share
    for package in packages:
        name, version = dpkg_query("--show", "--showformat=${Package} ${Version}", package).split()
        text = Path("/usr/share/doc", name, "copyright").read_text("utf-8")
        releases.setdefault(text, []).append(f"{name} {version}")
    for text, names in releases.items():
        yield ", ".join(names), text
    # Debian cites the common licences by a path that the user's system may lack.
    for name in sorted(set(re.findall(rf"{COMMON_LICENSES}/([\w.-]*\w)", "".join(releases)))):
        yield str(COMMON_LICENSES / name), (COMMON_LICENSES / name).read_text("utf-8")


def header_notices(headers: Path) -> Iterator[Notice]:
    """LLVM's Support library holds others' code, such as xxHash, which Debian's copyright file leaves out."""
    for path in sorted(headers.glob("llvm/Support/*.h")):
        for comment in re.findall(r"/\*.*?\*/", path.read_text("utf-8"), re.DOTALL):
            if "Copyright" in comment:
                yield str(path.relative_to(headers)), f"{comment}\n"


if __name__ == "__main__":
    inputs, headers, output = map(Path, sys.argv[1:])
    notices = [*package_notices(linked_packages(inputs.read_text())), *header_notices(headers)]
    output.write_text(HEADING + "".join(f"\n{RULE}\n{title}\n{RULE}\n\n{text}" for title, text in notices), "utf-8")

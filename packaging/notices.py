"""Gathers the notices of the system's libraries that went into a program: notices.py LINKER_INPUTS OUTPUT

LINKER_INPUTS comes from the linker's --dependency-file, so a library that joins the link cannot be forgotten.
"""

import re
import subprocess
import sys
from pathlib import Path

COMMON_LICENSES = Path("/usr/share/common-licenses")
HEADING = "fxc includes code from the packages below. Their terms cover that code, and not the rest of fxc.\n"


def dpkg_query(*words: str) -> str:
    try:
        return subprocess.run(["dpkg-query", *words], check=True, stdout=subprocess.PIPE, text=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"the notices come from Debian packages, and dpkg-query failed: {error}") from None


def linked_packages(inputs: str) -> list[str]:
    """Our own archive has a relative path, or lies outside /usr."""
    archives = {str(Path(name).resolve()) for name in re.findall(r"^(/usr/lib\S+\.a):$", inputs, re.MULTILINE)}
    return sorted({line.split(":")[0] for line in dpkg_query("--search", *archives).splitlines()})


def section(title: str, text: str) -> str:
    return f"\n{'=' * 80}\n{title}\n{'=' * 80}\n\n{text}"


def notices(packages: list[str]) -> str:
    owners: dict[str, list[str]] = {}  # packages from one source share their text
    for package in packages:
        text = Path("/usr/share/doc", package, "copyright").read_text("utf-8")
        owners.setdefault(text, []).append(dpkg_query("--show", "--showformat=${Package} ${Version}\n", package).split("\n")[0])
    sections = [section(", ".join(names), text) for text, names in owners.items()]
    # Debian refers to the common licences by path, which the user's system may lack.
    cited = set(re.findall(rf"{COMMON_LICENSES}/([\w.-]*\w)", "".join(owners)))
    sections += [section(str(path), path.read_text("utf-8")) for path in sorted(COMMON_LICENSES / name for name in cited)]
    return HEADING + "".join(sections)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(notices(linked_packages(Path(sys.argv[1]).read_text())), "utf-8")

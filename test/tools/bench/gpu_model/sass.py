"""Loops in a kernel's machine code."""

import re
import shutil
import subprocess
from pathlib import Path


def disassemble(cubin: Path) -> list[str]:
    """Instructions and labels; none without nvdisasm."""
    if not shutil.which("nvdisasm"):
        return []
    text = subprocess.run(["nvdisasm", "-c", cubin], check=True, capture_output=True, text=True).stdout
    return [label or code for label, code in re.findall(r"^(\.L\w+:)|^\s+/\*\w+\*/\s+(.*);", text, re.MULTILINE)]


def shortest_loop(sass: list[str], opcode: str) -> list[str]:
    """The instructions from a label to a branch back to it, among those that hold the opcode."""
    loops, labels = [], {}
    for place, line in enumerate(sass):
        if line.endswith(":"):
            labels[line[:-1]] = place
        elif (branch := re.search(r"BRA.*`\((.*)\)", line)) and branch[1] in labels:
            loops.append([each for each in sass[labels[branch[1]] : place + 1] if not each.endswith(":")])
    return min((loop for loop in loops if any(opcode in line for line in loop)), key=len)

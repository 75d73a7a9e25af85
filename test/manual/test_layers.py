"""scripts/check-layers holds the includes to the table in docs/architecture.md."""

import shutil

import pytest
from harness import ROOT, execute

CHECK = ROOT / "scripts" / "check-layers"


def test_the_checkout_follows_the_table():
    assert execute(CHECK).stderr == ""


@pytest.mark.parametrize(
    "path, line, complaint",
    [
        ("passes/a.c", '#include "ir/graph/graph.h"', None),
        ("cmd/driver/deep/a.c", '#include "passes/pass.h"', None),
        ("passes/a.c", '#include "codegen/codegen.h"', "passes/ may not include codegen/codegen.h"),
        ("ir/graph/a.h", "  #  include <ir/formats/model.h>", "ir/graph/ may not include"),
        ("lib/base/a.def", '#include "ir/sym/sym.h"', "lib/base/ may not include"),
        ("codegen/cpu/gemm/a.c", '#include "codegen/cuda/cuda.h"', "codegen/cpu/ may not include"),
        ("codegen/lower/a.c", '#include "codegen/cpu/cpu.h"', "codegen/lower/ may not include"),
        ("runtime/a.c", '#include "../lib/base/list.h"', "from the top"),
        ("cmd/a.c", '#include "lib/../ir/sym.h"', "from the top"),
        ("test/tools/ptxsim/a.c", '#include "runtime/cuda.h"', "test/tools/ptxsim/ may not include"),
        ("lib/new/a.c", "#include <stdio.h>", "has no row"),
    ],
)
def test_an_include(tmp_path, path, line, complaint):
    for folder in (
        "docs",
        "cmd",
        "lib",
        "ir",
        "passes",
        "codegen",
        "runtime",
        "test/tools/ptxsim",
        path.rsplit("/", 1)[0],
    ):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "docs" / "architecture.md", tmp_path / "docs")
    (tmp_path / path).write_text(f"\n{line}\n")
    message = execute(CHECK, tmp_path, status=1 if complaint else 0).stderr
    assert message.startswith(f"{path}:2: error: ") and complaint in message if complaint else not message

"""The guide's Python runs, and its fragments of C compile."""

import pages
import projects
import pytest
from harness import BUILD, ROOT, execute, python_that_loads_libraries


@pytest.mark.loads_library
@pytest.mark.parametrize("page", [pytest.param("export", marks=pytest.mark.needs_torch), "call"])
def test_the_python_of_a_page_runs_in_order(page, tmp_path):
    """The examples assert their own results."""
    projects.digits(tmp_path)
    program = "\n".join(pages.code(f"docs/guide/{page}.md", "python"))
    assert "assert " in program
    (tmp_path / "page.py").write_text(program)
    variables = {"PYTHONPATH": ROOT / "runtime/python", "FXC_COMMAND": BUILD / "fxc", "FXC_TARGET": "cpu"}
    python_that_loads_libraries("page.py", cwd=tmp_path, env=variables | {"FXC_CPU": "native"})


def test_the_fragments_of_c_fit_into_the_program(tmp_path):
    projects.digits(tmp_path)
    program, *fragments = pages.code("docs/guide/call.md", "c")
    end = "    api->destroy_instance"
    assert fragments and end in program
    (tmp_path / "whole.c").write_text(program.replace(end, "FxcTensor output;\n" + "".join(fragments) + end))
    execute("cc", "-std=c11", "-Werror", "-fsyntax-only", "whole.c", cwd=tmp_path)

"""Every command in the README and the manual runs here, is a goal of the Makefile, or is listed with what runs it."""

import functools
import re
import shlex
import shutil
import sys

import numpy as np
import pages
import projects
import pytest
from harness import BUILD, ROOT, SANITIZED, execute, fxc

BLOCKS = [block for page in pages.PAGES for block in pages.blocks(page)]

# The commands that cannot run in a scratch folder, each with its test or its goal.
ELSEWHERE = {
    r"cmake -B build && cmake --build build": "end_to_end/test_build_systems.py::test_the_cmake_project",
    r"cc -O2 -shared -fPIC model\.c .*": "end_to_end/test_c_api.py::test_plain_cc_builds_a_stub",
    r"tar xf build/fxc-gpu-bundle\.tar\.xz|python3 fxc-gpu-bundle/run\.py.*": "make rehearse-gpu-bundle",
    r"python3 -m venv ~/fxc-env && \. ~/fxc-env/bin/activate": "make test-install",
    r"pip install (build/fxc-\*\.whl|git\+file:///path/to/checkout|\./runtime/python)": "make test-install",
    r"pip install torch numpy": "make test-torch",
    r"sudo apt install \./build/fxc_\*\.deb": "make test-install",  # which unpacks it, and leaves the system alone
    r"\./(classify|embed|chat|transcribe) .*": "make test-pretrained",
    r"FXC_MATH_SAMPLES=\d+ build/unit/math_test": "make test-unit",
    r"\.ci/run": "make deps test demo lint",
}
# What a block needs beyond the usual files, by words that it holds; and how it ends, if not with 0.
PROJECTS = {
    "main.c": projects.readme,
    "=fast_norm.pt2": projects.calling_a_body,
    "=my_gelu.graph": projects.calling_gelu,
    "--ops ops.yaml": projects.calling_c,
    "memory.pt2": projects.entry_points,
    "fxc minify": projects.failing,
    "--target cuda -v": projects.rebuilt,
    "fxc config": projects.configured,
}
STATUSES = {"sh small.graph.sh": 1, "fxc compile wrong.graph -o digits.so": 1}
PLACEHOLDERS = {"MODEL": "model.pt2", "LIB": "model.so", "A": "in.safetensors", "B": "out.safetensors"}
PLACEHOLDERS |= {"OPS": "ops.yaml --only demo::swish --trials 1", "SHELL": "fish", "COMMAND": "run", "N": "1"}
WITHOUT_OPERAND = ("ops", "config", "manual")


def runner_of(command):
    """Who runs it: "make", "mention" for an fxc command that lacks its file, a value of ELSEWHERE, or None for us."""
    if re.match(r"([A-Z_]+=\S+ )*make\b", command):
        return "make"
    mention = re.fullmatch(r"fxc (\w+)( --.*)?", command)
    if mention and mention[1] not in (*WITHOUT_OPERAND, "COMMAND"):
        return "mention"
    return next((runner for pattern, runner in ELSEWHERE.items() if re.fullmatch(pattern, command)), None)


def parts(block):
    for command in block.commands:
        yield from [command] if runner_of(command) != "make" else command.split(" && ")


def commands_for(runner):
    return sorted({part for block in BLOCKS for part in parts(block) if runner_of(part) == runner})


def script_of(block):
    script = "\n".join(part for part in parts(block) if not runner_of(part))
    return re.sub(r"(?<= )\[?([A-Z]+)\]?(?= |$)", lambda word: PLACEHOLDERS.get(word[1], word[0]), script)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    projects.usual(folder)
    return folder


def run_script(script, folder, status=0):
    (folder / "build").symlink_to(BUILD)
    (folder / "test").symlink_to(ROOT / "test")
    prelude = f'python3() {{ {shlex.quote(sys.executable)} "$@"; }}\n'
    if SANITIZED:
        prelude += 'cc() { command cc -fsanitize=address,undefined "$@"; }\n'
    variables = {"FXC_RUNS": 1, "PTXSIM_ARCH": 90, "FXC_CACHE_DIR": "cache", "FXC_BUILD": BUILD}
    prelude += f"PATH={shlex.quote(str(BUILD))}:$PATH\nset -e -o pipefail\nexec 2>&1\n"
    lines = [f"{line} || exit" for line in script.splitlines()]  # -e alone overlooks the left side of &&
    done = execute("bash", "-c", prelude + "\n".join(lines), cwd=folder, env=variables, status=None)
    assert done.returncode == status, done.stdout
    return done.stdout


SCRIPTS = {script_of(block): block for block in BLOCKS if script_of(block)}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: f"{SCRIPTS[script].page}: {script.splitlines()[0][:60]}")
def test_it_runs_and_prints_what_the_page_shows(script, usual, tmp_path):
    for program in re.findall(r"\| (man|dot) ", script):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    if SANITIZED and "python3 " in script:
        pytest.skip("this Python would load a sanitised library")
    folder = shutil.copytree(usual, tmp_path / "project")
    for words, prepare in PROJECTS.items():
        if words in script:
            prepare(folder)
    printed = run_script(script, folder, STATUSES.get(script.splitlines()[-1], 0))
    lines = [" ".join(line.split()) for line in printed.splitlines()] + ["..."]  # a page may leave lines out
    assert [line for line in SCRIPTS[script].output.splitlines() if line not in lines] == [], printed
    if "main.c" in script:
        assert [float(word) for word in printed.split()] == pytest.approx([1 / (1 + np.e), np.e / (1 + np.e)], abs=1e-5)


@pytest.mark.skipif(not shutil.which("c++"), reason="c++ is not installed")
def test_the_readmes_program_is_cpp_too_and_runs_from_any_folder(tmp_path):
    (folder := tmp_path / "built").mkdir()
    projects.readme(folder)
    script = next(script for script in SCRIPTS if "main.c" in script)
    expected = run_script(
        script.replace("cc main.c", "cc -x c++ -pedantic-errors -Wextra -Werror main.c -x none"), folder
    )
    assert execute(folder.rename(tmp_path / "moved") / "main", cwd="/").stdout == expected != ""


@pytest.mark.needs_torch
@pytest.mark.loads_library
def test_the_readme_from_a_module_to_a_c_program(tmp_path):
    projects.readme(tmp_path)
    program = pages.code("README.md", "python")[0] + "print(*module(torch.tensor([[1.0, 2, 3, 4]]))[0].tolist())"
    expected = execute(sys.executable, "-c", program, cwd=tmp_path, env={"PYTHONPATH": ROOT / "runtime/python"}).stdout
    printed = run_script(next(script for script in SCRIPTS if "main.c" in script), tmp_path)
    assert np.float32(printed.split()) == pytest.approx(np.float32(expected.split()), abs=1e-5)


@functools.cache
def makefiles():
    """Make's own list of its rules and variables, and the scripts, which read variables too."""
    words = ["--print-data-base", "--question", "--no-builtin-rules", "BUILD=build", "FORCE"]
    rules = execute("make", "-C", ROOT, *words, status=None)
    return rules.stdout + "".join(path.read_text() for path in (ROOT / "scripts").iterdir())


def check_goals(command):
    """Most are too slow to run here, or are this very test."""
    for word in shlex.split(command):
        if "=" in word:
            assert re.search(rf"[$][({{]?{word.split('=')[0]}\b", makefiles()), f"nothing reads {word}"
        elif word != "make" and not word.startswith("-"):
            goals = re.findall(r"^([\w./%-]+):", makefiles(), re.MULTILINE)
            patterns = [re.escape(goal).replace("%", ".+") for goal in goals if goal not in ("%", "FORCE")]
            assert any(re.fullmatch(pattern, word) for pattern in patterns), f"there is no goal {word}"


@pytest.mark.parametrize("command", commands_for("make"))
def test_make_knows_the_goals_and_variables(command):
    check_goals(command)


@pytest.mark.parametrize("command", commands_for("mention"))
def test_a_mention_names_a_subcommand_and_its_options(command):
    _, subcommand, *words = command.split()
    options = re.findall(r"--[\w-]+", fxc(subcommand, "--help").stdout)
    assert {word.split("=")[0] for word in words if word.startswith("--")} <= set(options)


@pytest.mark.parametrize("runner", sorted(set(ELSEWHERE.values())))
def test_what_runs_elsewhere_is_still_there(runner):
    assert commands_for(runner), "no page has this command any more"
    if runner.startswith("make "):
        check_goals(runner)
    else:
        path, name = runner.split("::")
        assert f"def {name}(" in (ROOT / "test" / path).read_text()


def test_a_new_command_cannot_go_unnoticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Run `pip install thing`, or:\n\n    frobnicate --all  # why\n\n```sh\nmake nothing\n```\n")
    found = pages.blocks(str(page))
    assert sorted(map(script_of, found)) == ["", "frobnicate --all", "pip install thing"]
    with pytest.raises(AssertionError, match="not found"):
        run_script(script_of(found[0]), tmp_path)
    with pytest.raises(AssertionError, match="no goal nothing"):
        check_goals(found[1].commands[0])

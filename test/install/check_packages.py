"""The .deb, the wheel and pip's build from git. `make test-install` builds the first two."""

import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
from arrays import load_tensors, save_tensors
from harness import BUILD, ROOT, assert_close, execute
from installed import WHEEL, built, check_installation, write_c_op


def pip_install(environment, requirement):
    execute(sys.executable, "-m", "venv", environment)
    # With the caller's own CC and CFLAGS, but without what would lend it a finished build or an installed package.
    clean = ["env", "-u", "FXC_BUILD", "-u", "PYTHONPATH"]
    subprocess.run([*clean, environment / "bin/pip", "install", "--quiet", requirement], check=True)
    return environment / "bin" / "fxc", environment / "bin" / "python"


def test_deb(tmp_path):
    package = built("fxc_{}_*.deb")
    execute("dpkg-deb", "--extract", package, tmp_path)
    assert "libllvm22" in execute("dpkg-deb", "--field", package, "Depends").stdout
    check_installation(tmp_path / "work", tmp_path / "usr/bin/fxc", packages=tmp_path / "usr/lib/python3/dist-packages")


def test_wheel(tmp_path):
    check_installation(tmp_path / "work", *pip_install(tmp_path / "environment", built(WHEEL)))


def test_the_wheel_needs_only_libc_and_is_tagged_as_auditwheel_says(tmp_path):
    wheel = built(WHEEL)
    compiler = zipfile.ZipFile(wheel).extract("fxc/bin/fxc", tmp_path)
    needed = re.findall(r"NEEDED +(\S+)", execute("objdump", "-p", compiler).stdout)
    assert {name for name in needed if not name.startswith("ld-linux")} == {"libc.so.6", "libm.so.6"}
    verdict = execute(BUILD / "wheel-environment/bin/auditwheel", "show", wheel).stdout
    tag = re.search(r'"(manylinux_2_(\d+)_\w+)"', verdict)
    assert wheel.stem.endswith(tag[1]) and int(tag[2]) <= 34


def test_the_wheel_carries_the_notices_of_what_is_linked_in():
    notices = zipfile.ZipFile(built(WHEEL)).read("fxc/THIRD-PARTY-NOTICES").decode()
    titles = " ".join(re.findall(r"^={80}\n(.*)\n={80}$", notices, re.MULTILINE))
    for library in ("llvm", "libyaml", "libyajl", "libdeflate", "zlib", "libzstd", "libstdc++", "libgcc", "Apache-2.0"):
        assert library in titles
    for words in ("LLVM Exceptions", "GCC RUNTIME LIBRARY EXCEPTION", "Unicode, Inc.", "xxHash"):
        assert words in notices


def test_the_standalone_compiler_shares_a_process_with_libclangs_llvm(tmp_path):
    def run(*words):
        execute(BUILD / "standalone" / "fxc", *words, cwd=tmp_path)

    save_tensors(tmp_path / "in.safetensors", {"x": np.float32([1, 2])})
    run("compile", *write_c_op(tmp_path), "-o", "model.so")
    run("run", "model.so", "--device", "cpu", "-i", "in.safetensors", "-o", "out.safetensors")
    assert_close(load_tensors(tmp_path / "out.safetensors")["output_0"], np.float32([3, 6]))


def test_the_example_workflow_installs_the_wheel(tmp_path):
    project = shutil.copytree(ROOT / "docs" / "examples", tmp_path / "project")
    (project / "vendor").mkdir()
    shutil.copy(built(WHEEL), project / "vendor")
    workflow = (project / "workflow.yml").read_text()
    variables = dict(re.findall(r"^  ([A-Z_]+): (\S+)", workflow, re.MULTILINE))
    added = tmp_path / "path"
    added.touch()
    printed = ""
    for line, block in re.findall(r"^ +run: (?:([^|].*)|\|\n((?: {10}.*\n)+))", workflow, re.MULTILINE):
        path = ":".join([*added.read_text().splitlines(), "/usr/bin:/bin"])
        runner = {"RUNNER_TEMP": tmp_path, "GITHUB_PATH": added, "PATH": path, "PYTHONPATH": ""}
        printed += execute("bash", "-ec", line or block, cwd=project, env=variables | runner).stdout
    assert "display 0 shows 2" in printed and (project / "digits.json").stat().st_size


def test_the_python_package_alone(tmp_path):
    _, python = pip_install(tmp_path / "environment", shutil.copytree(ROOT / "runtime" / "python", tmp_path / "python"))
    location = execute(python, "-c", "import fxc; print(fxc.__file__)", cwd=tmp_path, env={"PYTHONPATH": ""}).stdout
    assert location.startswith(str(tmp_path / "environment"))


def test_pip_from_git(tmp_path):
    """Builds the latest commit, which takes minutes."""
    execute("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    programs = pip_install(tmp_path / "environment", f"git+{(tmp_path / 'clone').as_uri()}")
    shutil.rmtree(tmp_path / "clone")
    check_installation(tmp_path / "work", *programs)

"""The .deb, the wheel and pip's build from git. `make test-install` builds the first two."""

import shutil
import subprocess
import sys

from harness import BUILD, FXC, ROOT, execute
from installed import check_installation


def built(pattern):
    (path,) = BUILD.glob(pattern.format(execute(FXC, "--version").stdout.split()[1]))
    return path


def pip_install(environment, requirement):
    execute(sys.executable, "-m", "venv", environment)
    # With the caller's own CC and CFLAGS, but without FXC_BUILD, which would lend it a finished build.
    subprocess.run(["env", "-u", "FXC_BUILD", environment / "bin/pip", "install", "--quiet", requirement], check=True)
    return environment / "bin" / "fxc", environment / "bin" / "python"


def test_deb(tmp_path):
    package = built("fxc_{}_*.deb")
    execute("dpkg-deb", "--extract", package, tmp_path)
    assert "libllvm22" in execute("dpkg-deb", "--field", package, "Depends").stdout
    check_installation(tmp_path / "work", tmp_path / "usr/bin/fxc", packages=tmp_path / "usr/lib/python3/dist-packages")


def test_wheel(tmp_path):
    check_installation(tmp_path / "work", *pip_install(tmp_path / "environment", built("fxc-{}-py3-none-linux_*.whl")))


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

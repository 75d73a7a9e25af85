"""What the table of options gives besides flags: fxc.yaml, `fxc config`, the manual page and completion."""

import re
import shutil

import pytest
from harness import execute, fxc, write_graph


def configuration(folder, *flags, **variables):
    lines = fxc("config", *flags, cwd=folder, env=variables).stdout.splitlines()
    return {name: (value, source) for name, value, source in (line.split(None, 2) for line in lines)}


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    (tmp_path / "fxc.yaml").write_text(
        "fxc_config: 1\njobs: 3\nthreads: 3\nseed: 3\narch: [sm_80, sm_90]\nno_fuse: yes"
    )
    shown = configuration(tmp_path, "--seed", "5", FXC_THREADS=4, FXC_SEED=4)
    assert shown["jobs"] == ("3", "fxc.yaml:2")
    assert shown["threads"] == ("4", "FXC_THREADS")
    assert shown["seed"] == ("5", "command line")
    assert shown["arch"] == ("sm_80,sm_90", "fxc.yaml:5")
    assert shown["no-fuse"] == ("true", "fxc.yaml:6")
    assert shown["max-loop-unroll-nodes"] == ("5000", "default")
    assert configuration(tmp_path, FXC_CONFIG="/dev/null")["jobs"] == ("0", "default")


@pytest.mark.parametrize(
    ("word", "value"), [("True", "true"), ("TRUE", "true"), ("False", "false"), ("FALSE", "false")]
)
def test_a_flag_takes_the_booleans_of_yaml(tmp_path, word, value):
    (tmp_path / "fxc.yaml").write_text(f"no-fuse: {word}\n")
    assert configuration(tmp_path)["no-fuse"] == (value, "fxc.yaml:1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_of_comments_may_have_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "fxc.yaml").write_text("# nothing yet\n", encoding=encoding)
    assert configuration(tmp_path)["jobs"] == ("0", "default")


@pytest.mark.parametrize("text", ["", "---\n# jobs: 3\n", "---\n...\n"])
def test_an_empty_document_sets_nothing(tmp_path, text):
    (tmp_path / "fxc.yaml").write_text(text)
    assert configuration(tmp_path)["jobs"] == ("0", "default")


def test_a_named_file_steers_a_build_and_its_paths_are_relative_to_it(tmp_path):
    source = write_graph(
        tmp_path, "inputs:\n  x: f32[4]\nnodes:\n  - {name: y, target: aten.neg, args: [x]}\noutputs: [y]"
    )
    (tmp_path / "fxc.yaml").write_text("# nothing yet\n")
    (tmp_path / "team").mkdir()
    (tmp_path / "team" / "gpu.yaml").write_text("arch: sm_90\ncache-dir: kernels\n")
    words = ["compile", source, "--emit", "ptx", "-o", "-"]
    assert ".target sm_80" in fxc(*words, cwd=tmp_path).stdout
    assert ".target sm_90" in fxc(*words, "--config", "team/gpu.yaml", cwd=tmp_path).stdout
    assert (tmp_path / "team" / "kernels").is_dir()
    assert "absent.yaml: error: cannot read" in fxc(*words, "--config", "absent.yaml", status=1).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tagret: cpu", "there is no setting 'tagret'\n  did you mean 'target'?"),
        ("jobs: many", "jobs takes a whole number"),
        ("jobs: [1, 2]", "jobs takes one value"),
        ("target: [cpu, gpu]", "target takes one of cuda, cpu, not 'gpu'"),
        ("no-fuse: 2", "no-fuse takes 1 or 0"),
        ("output: a.so", "there is no setting 'output'\n  that option belongs on the command line"),
        ("cache_size: 2", "cache-size is also set on line 1"),
        ("fxc_config: 2", "this release reads only fxc_config: 1"),
    ],
)
def test_a_mistake_in_the_file_names_its_line_whatever_the_command(tmp_path, line, message):
    (tmp_path / "fxc.yaml").write_text(f"cache-size: 1\n{line}\n")
    assert f"fxc.yaml:2: error: {message}" in fxc("inspect", "model.so", cwd=tmp_path, status=2).stderr


def test_config_points_out_a_misspelt_variable():
    assert "did you mean 'FXC_TARGET'?" in fxc("config", env={"FXC_TARGTE": "cpu"}).stderr


def commands_and_flags():
    for command in re.findall(r"^  (\w+)", fxc("--help").stdout, re.MULTILINE):
        yield command, set(re.findall(r"^  (?:-\w, )?(-[-\w]+)", fxc(command, "--help").stdout, re.MULTILINE))


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def test_the_manual_page_has_every_option():
    need("groff")
    page = execute("groff", "-man", "-Tascii", "-ww", "-P-cbou", input=fxc("manual").stdout)
    assert page.stderr == ""
    for command, flags in commands_and_flags():
        assert f"fxc {command}" in page.stdout
        assert flags - {"--help"} <= set(page.stdout.split())


def test_bash_completes_commands_flags_and_choices():
    script = fxc("completion", "bash").stdout

    def complete(*words):
        call = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _fxc; echo "${COMPREPLY[@]}"'
        return execute("bash", "-c", script + call, "bash", "fxc", *words).stdout.split()

    assert complete("conv") == ["convert"]
    assert complete("run", "--device", "c") == complete("run", "--device", "=", "c") == ["cpu", "cuda"]
    assert complete("compile", "--target", "cuda,cp") == ["cuda,cpu"]
    assert complete("compile", "mod") == []
    for command, flags in commands_and_flags():
        assert set(complete(command, "-")) == flags


def test_fish_completes_choices():
    need("fish")
    script = fxc("completion", "fish").stdout + "complete -C 'fxc run --device c'"
    assert re.findall(r"^\w+", execute("fish", "--no-config", "-c", script).stdout, re.MULTILINE) == ["cpu", "cuda"]


def test_zsh_gets_a_commands_options():
    need("zsh")
    before = 'compdef() {}; _arguments() { print -l -- "$@" }\n'
    script = before + fxc("completion", "zsh").stdout + "words=(fxc run -); CURRENT=3; _fxc"
    assert re.search(r"^\*--device=\[.*\]:value:\(auto cpu cuda\)$", execute("zsh", "-fc", script).stdout, re.MULTILINE)


def test_another_shell_is_refused():
    assert "not for 'csh'" in fxc("completion", "csh", status=2).stderr

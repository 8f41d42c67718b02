"""The command line, and what a failed build or import tells the user."""

import re
import shutil
from pathlib import Path

import pytest
from processes import python

import dnnlpy as dn

BUILD_FFI = Path(__file__).parents[2] / "build_ffi.py"


def test_the_summary():
    done = python("-m", "dnnlpy")
    assert done.returncode == 0, done.stderr
    for fact in (dn.__version__, dn.info().version, dn.info().isa, "threads", "float32"):
        assert fact in done.stdout


def test_the_check_passes():
    done = python("-m", "dnnlpy", "check", timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\b[1-9]\d+ passed, 0 failed", done.stdout)


def test_an_unknown_command_lists_the_choices():
    done = python("-m", "dnnlpy", "chek")
    assert done.returncode == 2 and "check" in done.stderr


def refusal(code, **env):
    load = f"import platform, runpy; globals().update(runpy.run_path({str(BUILD_FFI)!r}))"
    done = python("-c", f"{load}; {code}", env=env)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_a_missing_compiler():
    assert re.search(r"C compiler.*no-such-cc.*Install gcc", refusal("compiler()", CC="no-such-cc"))


def test_an_unsupported_platform():
    message = refusal("platform.machine = lambda: 'aarch64'; find_onednn()")
    assert re.search(r"x86-64 only.*aarch64.*container", message)


@pytest.mark.parametrize("runtime, cause", [(None, "lacks"), ("TBB", "does not run on OpenMP")])
def test_a_wrong_dnnlroot(runtime, cause, tmp_path):
    if runtime:
        config = tmp_path / "include/oneapi/dnnl/dnnl_config.h"
        for path in (config, tmp_path / "lib/libdnnl.so.3"):
            path.parent.mkdir(parents=True)
            path.touch()
        config.write_text(f"#define DNNL_CPU_RUNTIME DNNL_RUNTIME_{runtime}\n")
    message = refusal("find_onednn()", DNNLROOT=str(tmp_path))
    assert all(part in message for part in (f"DNNLROOT={tmp_path}", cause, "unset it"))


def test_an_unbuilt_checkout(tmp_path):
    built = shutil.ignore_patterns("*.so*", "licenses", "__pycache__")
    shutil.copytree(Path(dn.__file__).parent, tmp_path / "dnnlpy", ignore=built)
    done = python("-c", "import dnnlpy", cwd=tmp_path)
    assert re.search(r"ImportError: .*not built.*pip install -e \.", done.stderr)

"""Find oneDNN and describe the cffi extension, with declarations derived from its headers."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import cffi

SHIM = Path(__file__).parent / "dnnlpy" / "_ffi"
SONAME = "libdnnl.so.3"
STANDARD_HEADERS = ("stddef.h", "stdint.h", "stdbool.h", "stdio.h", "float.h", "limits.h")
OPENMP = """
typedef enum { omp_pause_hard, ... } omp_pause_resource_t;
int omp_pause_resource_all(omp_pause_resource_t);
int omp_get_max_threads(void);
void omp_set_num_threads(int);
int omp_get_num_procs(void);
"""


class OneDNN(NamedTuple):
    include: Path
    library: Path
    licenses: Path | None  # set when the library is to be bundled


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "gcc")
    if not shutil.which(command[0]):
        sys.exit(
            f"dnnlpy needs a C compiler, and {command[0]!r} was not found. Install gcc "
            "(Debian, Ubuntu: apt install gcc; Fedora: dnf install gcc), or point CC at one."
        )
    return command


def find_onednn() -> OneDNN:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit(
            f"dnnlpy runs on Linux x86-64 only, and this is {sys.platform} {platform.machine()}. "
            "Install it in an x86-64 Linux container, or in WSL."
        )
    if root := os.environ.get("DNNLROOT"):
        return _from_prefix(Path(root).resolve())
    try:
        packages = ("onednn-devel-cpu-gomp", "onednn-cpu-gomp")
        files = {f.name: Path(f.locate()) for p in packages for f in metadata.files(p) or ()}
    except metadata.PackageNotFoundError:
        sys.exit(
            "oneDNN was not found. Build with isolation (plain `pip install .`), or install "
            "onednn-devel-cpu-gomp==2023.2.0 first, or set DNNLROOT to a oneDNN prefix."
        )
    include = files["dnnl_common.h"].resolve().parents[2]
    return OneDNN(include, files[SONAME].resolve(), files["THIRD-PARTY-PROGRAMS"].resolve().parent)


def _from_prefix(root: Path) -> OneDNN:
    advice = "Point it at the prefix of a oneDNN 3.x OpenMP build, or unset it for the default."
    config = root / "include/oneapi/dnnl/dnnl_config.h"
    libraries = [*root.glob(f"lib*/{SONAME}"), *root.glob(f"lib/x86_64-linux-gnu/{SONAME}")]
    if not config.is_file() or not libraries:
        sys.exit(f"DNNLROOT={root} lacks include/oneapi/dnnl or lib/{SONAME}. {advice}")
    if not re.search(r"define\s+DNNL_CPU_RUNTIME\s+DNNL_RUNTIME_OMP", config.read_text()):
        sys.exit(f"DNNLROOT={root} holds a oneDNN that does not run on OpenMP. {advice}")
    return OneDNN(root / "include", libraries[0], None)


def declarations(include: Path) -> str:
    """Preprocess dnnl.h into what cffi can parse."""
    with tempfile.TemporaryDirectory() as stubs:
        for header in STANDARD_HEADERS:
            Path(stubs, header).touch()
        command = [*compiler(), "-E", "-P", "-nostdinc", "-D__attribute__(x)=", "-xc", "-"]
        command += [f"-I{stubs}", f"-I{include}"]
        source = "#include <oneapi/dnnl/dnnl.h>\n#include <oneapi/dnnl/dnnl_debug.h>\n"
        code = subprocess.check_output(command, input=source, text=True)
        macros = subprocess.check_output([*command, "-dM"], input=source, text=True)
    code = re.sub(r"static const (union\s*\{.*?\})?[^;]*;", "", code, flags=re.DOTALL)
    names = re.findall(r"#define (DNNL_(?:ARG_\w+|MAX_NDIMS|RUNTIME_DIM_VAL)) ", macros)
    return code + "".join(f"#define {name} ...\n" for name in sorted(names))


def make_ffi(onednn: OneDNN) -> cffi.FFI:
    shim_header = (SHIM / "shim.h").read_text()
    rpath = "$ORIGIN" if onednn.licenses else onednn.library.parent
    ffi = cffi.FFI()
    ffi.cdef(declarations(onednn.include) + OPENMP + shim_header)
    ffi.set_source(
        "dnnlpy._ffi._dnnl",
        "#include <oneapi/dnnl/dnnl.h>\n#include <oneapi/dnnl/dnnl_debug.h>\n"
        + shim_header
        + (SHIM / "shim.c").read_text(),
        include_dirs=[str(onednn.include)],
        library_dirs=[str(onednn.library.parent)],
        libraries=[f":{SONAME}"],
        define_macros=[("Py_LIMITED_API", "0x030A0000")],
        py_limited_api=True,
        extra_compile_args=["-fopenmp", "-O2", "-g0"],
        extra_link_args=["-fopenmp", f"-Wl,-rpath,{rpath}"],
    )
    return ffi

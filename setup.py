"""Compile the extension that build_ffi.py describes, and put oneDNN beside it."""

import runpy
import shutil
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

build_ffi = runpy.run_path(str(Path(__file__).with_name("build_ffi.py")))
NAME = "dnnlpy._ffi._dnnl"


class BuildExtension(build_ext):
    def get_ext_filename(self, fullname):
        """Python 3.15 would add the platform to the name, which earlier versions do not find."""
        return fullname.replace(".", "/") + ".abi3.so"

    def build_extension(self, extension):
        """Put our run path first. A conda Python's own prefix may hold another oneDNN."""
        theirs = [flag for flag in self.compiler.linker_so if flag.startswith("-Wl,-rpath,")]
        self.compiler.linker_so = [flag for flag in self.compiler.linker_so if flag not in theirs]
        extension.extra_link_args += theirs
        super().build_extension(extension)

    def run(self):
        onednn = build_ffi["find_onednn"]()
        generated = build_ffi["make_ffi"](onednn).distutils_extension(self.build_temp)
        vars(self.extensions[0]).update(vars(generated))
        self.force = True  # an earlier build may have used another DNNLROOT
        super().run()

        package = Path(self.get_ext_fullpath(NAME)).parent
        bundled = package / build_ffi["SONAME"]
        bundled.unlink(missing_ok=True)
        shutil.rmtree(package / "licenses", ignore_errors=True)
        if onednn.licenses:
            shutil.copy(onednn.library, bundled)
            shutil.copytree(onednn.licenses, package / "licenses" / "onednn")


setup(
    ext_modules=[Extension(NAME, [], py_limited_api=True)],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)

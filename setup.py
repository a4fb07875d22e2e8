"""Compiles each module that has a .pxd beside it, and fits the README to a package index."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

PACKAGE = Path("src/tickwell")
HEADERS = PACKAGE / "_util"
FORM = os.environ.get("TICKWELL_BUILD", "").strip().lower()
if FORM not in ("", "pure", "compiled"):
    raise SystemExit(
        f"TICKWELL_BUILD={FORM!r} is not a form: use 'pure' or 'compiled', or unset it"
    )


class AllOrNothing(build_ext):
    """The compiled modules share C structs, so a partial build must leave none behind."""

    def run(self) -> None:
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError) as error:
            if FORM == "compiled":
                raise
            self.warn(f"cannot compile ({error}); tickwell will run interpreted")
            for output in self.get_outputs():
                Path(output).unlink(missing_ok=True)


def extensions() -> list[Extension]:
    modules = [
        Extension(
            ".".join(pxd.with_suffix("").relative_to("src").parts),
            [pxd.with_suffix(".py").as_posix()],
            include_dirs=[HEADERS.as_posix()],
            depends=[header.as_posix() for header in HEADERS.glob("*.h")],
            extra_compile_args=[] if os.name == "nt" else ["-O2", "-g0", "-fno-plt"],
        )
        for pxd in sorted(PACKAGE.rglob("*.pxd"))
        if not pxd.stem.startswith("native")  # These are inlined into the others.
    ]
    return cythonize(
        modules,
        build_dir="build/c",
        force=True,  # It does not notice every change of a .pxd, and stale C would crash.
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "annotation_typing": False,  # or `float` would take True and refuse a timedelta
            "auto_pickle": False,
            "boundscheck": False,  # so the compiled modules use no negative index
            "wraparound": False,
            "nonecheck": True,  # so that an object made without its fields raises; not in _loop
            "freethreading_compatible": True,
        },
    )


def description() -> str:
    """The README. An index cannot follow a link to a file, so each becomes that file's path."""
    readme = Path("README.md").read_text("utf-8")
    text = re.sub(r"(?<![^\s(])!?\[([^][]+)\]\(([\w./-]+)(#[\w-]*)?\)", r"\1 (`\2`)", readme)
    return f"{text}\nThe files named here are in the source distribution.\n"


setup(
    long_description=description(),
    long_description_content_type="text/markdown",
    ext_modules=[] if FORM == "pure" else extensions(),
    cmdclass={"build_ext": AllOrNothing},
    options={
        "build_ext": {"parallel": os.cpu_count()},
        # Apart, so that one form's leftovers never end up in the other's wheel.
        "build": {"build_base": f"build/{FORM or 'default'}"},
    },
)

"""What a build works out: the dependencies, the kernels' code and the wheel's tag.

Hatch runs this file by its path.
"""

import contextlib
import os
import platform
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

# The kernels link to nothing, and take only a few old functions of the C library from the process.
# So a wheel suits the oldest system of its kind that our dependencies do.
MANYLINUX, MACOS = "manylinux_2_17", "macosx_11_0"
NOT_INTEL_MAC = "sys_platform != 'darwin' or platform_machine != 'x86_64'"


def is_musl() -> bool:
    return sys.platform == "linux" and platform.libc_ver()[0] != "glibc"


def platform_tag() -> str:
    if sys.platform == "darwin":
        return f"{MACOS}_{platform.machine()}"
    tag = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    return tag.replace("linux", "musllinux_1_2" if is_musl() else MANYLINUX)


class Dependencies(MetadataHookInterface):
    """llvmlite has no wheel for musl or an Intel Mac. No marker can tell the first."""

    def update(self, metadata: dict[str, Any]) -> None:
        compilers = [] if is_musl() else self.config["compilers"]
        marked = [f"{requirement}; {NOT_INTEL_MAC}" for requirement in compilers]
        metadata["dependencies"] = [*self.config["dependencies"], *marked]


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        os.environ.pop("NUMBA_DISABLE_JIT", None)
        sys.path.insert(0, self.root)
        self._staging = tempfile.TemporaryDirectory()
        build_data["tag"] = f"py3-none-{platform_tag()}"
        build_data["pure_python"] = False
        try:
            self._add_kernels(version, build_data)
        except Exception as error:
            if os.environ.get("KNN_ACCEL_REQUIRE_KERNELS"):
                raise
            self.app.display_warning(f"knn_accel is built without its kernels: {error}")

    def _add_kernels(self, version: str, build_data: dict[str, Any]) -> None:
        from knn_accel.backends.numba.jit import KERNELS, code_files

        package = Path(code_files.__file__).parent.relative_to(self.root)
        for key, code in KERNELS.for_every_level().items():
            destination = package / code_files.SHIPPED_FOLDER / key.shipped_name
            # The source tree gets a copy, as Python imports that in an editable install, and in
            # any script that is run from the tree's root.
            with contextlib.suppress(OSError):
                code_files.write(self.root / destination, key, code)
            if version != "editable":
                staged = Path(self._staging.name, key.shipped_name)
                code_files.write(staged, key, code)
                build_data["force_include"][str(staged)] = destination.as_posix()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staging.cleanup()

"""Compiling the kernels when a wheel is built. Hatch runs this file by its path."""

import contextlib
import os
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        os.environ.pop("NUMBA_DISABLE_JIT", None)
        sys.path.insert(0, self.root)
        from knn_accel.backends.numba.jit import KERNELS, code_files

        self._staging = tempfile.TemporaryDirectory()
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

        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staging.cleanup()

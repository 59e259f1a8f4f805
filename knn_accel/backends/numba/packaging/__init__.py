"""Hooks for the tools that package the compiled kernels: Hatch and PyInstaller."""

from pathlib import Path


def pyinstaller_hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]

"""What PyInstaller bundles besides the modules' bytecode."""

from PyInstaller.utils.hooks import collect_data_files

# The object code, the sources that it is checked against, and the cuda backend's kernels.
datas = collect_data_files("knn_accel", include_py_files=True, excludes=["**/__pycache__"])

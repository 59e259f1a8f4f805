"""Run the comparison, and write its table into docs/performance.md and its chart beside it."""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib import metadata
from pathlib import Path

from matplotlib.figure import Figure

from knn_accel.engine.dispatch import load_backend

from .tools import OURS, PEERS, THREADS
from .workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "speed.svg"
PACKAGES = ["numpy", "numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy"]
# Neither is limited by arithmetic: the tree skips most pairs, and one query waits for memory.
NO_PEAK = ("space", "single")


def run():
    """pytest's exit status, the machine, and {workload: {tool or "targets": figures}}."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "results.json"
        command = ["-m", "pytest", "-q", "bench/test_compare.py", f"--benchmark-json={path}"]
        status = subprocess.run([sys.executable, *command], cwd=ROOT, check=False).returncode
        report = json.loads(path.read_text())
    results = defaultdict(dict)
    for figures in (entry["extra_info"] for entry in report["benchmarks"]):
        results[figures["workload"]][figures.get("tool", "targets")] = figures
    return status, report["machine_info"], {n: r for n, r in results.items() if "targets" in r}


def milliseconds(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.02 else 0}f}"


def cell(figures):
    return f"{milliseconds(figures['query'])} ({figures['wrong']})" if figures else "–"


def table(machine, results):
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    columns = ["Workload", *OURS, *PEERS, "Ratio", "Fit", "Ratio with fit", "Of peak"]
    lines = [columns, ["---"] + ["---:"] * (len(columns) - 1)]
    for name, result in results.items():
        targets = result["targets"]
        lines.append(
            [
                name,
                *(cell(result.get(tool)) for tool in (*OURS, *PEERS)),
                f"**{targets['ratio']:.1f}**",
                milliseconds(result["numba"]["fit"]),
                f"{targets['ratio with fit']:.1f}",
                "–" if name in NO_PEAK else f"{targets['terms'] / targets['peak']:.0%}",
            ]
        )
    cpu, peak = machine["cpu"], results["dense"]["targets"]["peak"]
    return (
        f"{cpu['brand_raw']} (family {cpu.get('family')}, model {cpu.get('model')}), {THREADS} "
        f"threads. {load_backend('numba').describe()}.\nMeasured peak of the first tile: "
        f"{peak / 1e9:.0f} billion multiply-adds a second.\nPython {machine['python_version']}, "
        f"{versions}.\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
    )


def draw(results):
    def label(name):
        w, result = WORKLOADS[name], results[name]
        rival = min((tool for tool in PEERS if tool in result), key=lambda t: result[t]["query"])
        return f"{name}: {w.rows:,} × {w.features}, against {rival}"

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    ratios = [result["targets"]["ratio"] for result in results.values()]
    bars = axes.barh([label(name) for name in results], ratios, color="#2a6f97")
    axes.bar_label(bars, fmt="%.1f ×", padding=3)
    axes.axvline(1, color="#c44536", linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed of the numba backend over the fastest other tool")
    figure.savefig(CHART, metadata={"Date": None})


def main():
    status, machine, results = run()
    block = f"<!-- table -->\n{table(machine, results)}\n<!-- end of table -->"
    page = PAGE.read_text(encoding="utf-8")
    page = re.sub(r"<!-- table -->.*<!-- end of table -->", lambda _: block, page, flags=re.S)
    PAGE.write_text(page, encoding="utf-8")
    draw(results)
    print(block)
    return status


if __name__ == "__main__":
    sys.exit(main())

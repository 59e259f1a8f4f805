"""Run the long comparison with exact and approximate tools, and print its tables.

It takes over half an hour, and needs the data sets that docs/performance.md names. For a quick
comparison, or one on your own data, run `pytest bench`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib import metadata
from pathlib import Path

from knn_accel.index.dispatch import load_backend

from .tools import OURS, PEERS, THREADS
from .workloads import NOISE, REAL, STRUCTURED, WORKLOADS

ROOT = Path(__file__).parent.parent
PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "speed.svg"
PACKAGES = ["numpy", "numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy"]
PACKAGES += ["pykdtree", "pynndescent"]
SUITES = ["bench/test_compare.py", "bench/test_approximate.py"]
KINDS = {"Real data": REAL, "Structured data": STRUCTURED, "Noise": NOISE}
COLOURS = ["#2a6f97", "#61a5c2", "#adb5bd"]


def run(names):
    """pytest's exit status, the machine, and each benchmark's figures."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "results.json"
        command = [sys.executable, "-m", "pytest", "-q", *SUITES, f"--benchmark-json={path}"]
        if names:  # a test's id starts with its workload
            command += ["-k", " or ".join(f"[{name}] or [{name}-" for name in names)]
        status = subprocess.run(command, cwd=ROOT, check=False).returncode
        if not path.exists() or not path.stat().st_size:
            sys.exit("No benchmark ran, for the reason that pytest gives above.")
        report = json.loads(path.read_text())
    return status, report["machine_info"], [entry["extra_info"] for entry in report["benchmarks"]]


def by_workload(entries):
    """{workload: {tool or "targets": figures}} for the exact tools."""
    results = defaultdict(dict)
    for figures in entries:
        if "approximate" not in figures:
            results[figures["workload"]][figures.get("tool", "targets")] = figures
    return {name: result for name, result in results.items() if "targets" in result}


def milliseconds(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.02 else 0}f}"


def cell(figures):
    if not figures:
        return "–"
    return milliseconds(figures["query"]) + (f" ({figures['wrong']})" if figures["wrong"] else "")


def markdown(columns, lines):
    lines = [columns, ["---"] + ["---:"] * (len(columns) - 1), *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def exact_table(machine, results):
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    lines = [
        [
            name,
            *(cell(result.get(tool)) for tool in (*OURS, *PEERS)),
            f"**{result['targets']['ratio']:.1f}**",
            milliseconds(result["numba"]["with fit"]),
            f"{result['targets']['ratio with fit']:.1f}",
        ]
        for name, result in results.items()
    ]
    cpu = machine["cpu"]
    return (
        f"{cpu['brand_raw']} (family {cpu.get('family')}, model {cpu.get('model')}), {THREADS} "
        f"threads. {load_backend('numba').describe()}.\nPython {machine['python_version']}, "
        f"{versions}.\n\n"
    ) + markdown(["Workload", *OURS, *PEERS, "Ratio", "With fit", "Ratio with fit"], lines)


def approximate_table(entries):
    lines = [
        [
            f"{each['workload']}, {each['approximate']}",
            f"{each['seconds']:.1f}",
            f"{each['recall']:.1%}",
            f"{each['ours']:.1f}",
            f"**{each['seconds'] / each['ours']:.1f}**",
        ]
        for each in entries
        if "approximate" in each
    ]
    return markdown(["Workload and index", "Seconds", "Recall", "Our seconds", "Ratio"], lines)


def draw(results):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    def label(name):
        w, result = WORKLOADS[name], results[name]
        rival = min((tool for tool in PEERS if tool in result), key=lambda t: result[t]["query"])
        return f"{name}: {w.rows:,} × {w.features:,}, against {rival}"

    figure = Figure(figsize=(8, 6.5), layout="constrained")
    axes = figure.subplots()
    for (kind, workloads), colour in zip(KINDS.items(), COLOURS, strict=True):
        names = [name for name in workloads if name in results]
        ratios = [results[name]["targets"]["ratio"] for name in names]
        bars = axes.barh(list(map(label, names)), ratios, color=colour, label=kind)
        axes.bar_label(bars, fmt="%.1f ×", padding=3)
    axes.axvline(1, color="#c44536", linestyle="--", linewidth=1)
    axes.set(xscale="log", xlim=(0.8, None))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed of the numba backend over the fastest other tool")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(CHART, metadata={"Date": None})


def write_docs(tables, results):
    draw(results)
    page = PAGE.read_text(encoding="utf-8")
    for name, table in tables.items():
        start, end = f"<!-- {name} table -->", f"<!-- end of {name} table -->"
        page = f"{page.partition(start)[0]}{start}\n{table}\n{end}{page.partition(end)[2]}"
    PAGE.write_text(page, encoding="utf-8")


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--only", nargs="+", choices=WORKLOADS, metavar="WORKLOAD", help="some of: %(choices)s"
    )
    choice.add_argument(
        "--write-docs",
        action="store_true",
        help="also rewrite the tables in docs/performance.md, and docs/speed.svg",
    )
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    status, machine, entries = run(options.only)
    results = by_workload(entries)
    tables = {"exact": exact_table(machine, results), "approximate": approximate_table(entries)}
    print(*tables.values(), sep="\n\n")
    if options.write_docs:
        if missing := [name for name in WORKLOADS if name not in results]:
            sys.exit(f"The docs are unchanged, as there are no figures for {', '.join(missing)}.")
        write_docs(tables, results)
    return status


if __name__ == "__main__":
    sys.exit(main())

"""The quick comparison in a few lines, under pytest-benchmark's tables."""

from collections import defaultdict

from knn_accel._comparison.command import PEER, format_ratio
from knn_accel._comparison.timing import TOO_SMALL_NOTE

PROPERTY = "comparison"
HEADINGS = ("queries/s", f"x {PEER}", "queries", "fit ms", "wrong")
WIDTH = 16


def cells(figures, peer):
    rate = figures["queries a second"]
    return (
        f"{rate:,.1f}",
        format_ratio(rate / peer["queries a second"]) if peer else "-",
        f"{figures['queries']:,}",
        f"{1000 * figures['fit']:,.1f}",
        f"{figures['wrong']} of {figures['checked']}",
    )


def line(tool, cells):
    return f"  {tool:{WIDTH}}" + "".join(cell.rjust(WIDTH) for cell in cells)


def write(terminal):
    groups = defaultdict(dict)
    for report in terminal.getreports("passed") + terminal.getreports("failed"):
        properties = dict(getattr(report, "user_properties", ()))
        if figures := properties.get(PROPERTY):
            groups[figures["workload"]][figures["tool"]] = figures
    if not groups:
        return
    terminal.section("queries a second, in the best round")
    terminal.line("In pytest-benchmark's tables, a time is for one query, OPS is queries a second,")
    terminal.line("and Iterations is the queries in a round, of which slow tools get fewer.")
    for group, tools in groups.items():
        terminal.line(f"\n{group}", bold=True)
        terminal.line(line("", HEADINGS))
        for tool in sorted(tools, key=lambda tool: -tools[tool]["queries a second"]):
            mark = " *" if tools[tool]["too few queries"] else ""
            terminal.line(line(tool, cells(tools[tool], tools.get(PEER))) + mark)
        if any(figures["too few queries"] for figures in tools.values()):
            terminal.line(f"  {TOO_SMALL_NOTE}")

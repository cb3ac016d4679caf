"""Measure, print the tables, and after a whole run write them and the chart into the docs."""

import argparse
import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import peers, report, rows, scaling

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("--only", help="only the rows whose title holds this text")
parser.add_argument("--peer", action="append", choices=peers.EVERYONE, help="only these, beside mcpmint")
parser.add_argument("--rounds", type=int, default=3, help="the median of this many (default: 3)")
arguments = parser.parse_args()


def measure(row):
    """The peers take turns, so that a busy moment costs all alike."""
    chosen = [peer for peer in row.peers if peer in (peers.OURS, *(arguments.peer or row.peers))]
    rounds = [{peer: row.measure(peer) for peer in chosen} for _ in range(arguments.rounds)]
    figures = {peer: statistics.median(each[peer] for each in rounds) for peer in chosen}
    print(
        row.title,
        *(f"{peer} {report.figure(value, row.unit)}" for peer, value in figures.items()),
        sep="; ",
        flush=True,
    )
    return figures


def machine():
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    node = subprocess.check_output(["node", "--version"], text=True).strip()
    versions = ", ".join(f"`{package}`" for package in (*peers.PIP[:2], peers.NPM[0]))
    return (
        f"Measured on {os.cpu_count()} cores of {processor or platform.machine()}, {platform.system()}, "
        f"Python {platform.python_version()} and Node {node}, with {versions}."
    )


peers.install()
results = {
    name: {row: measure(row) for row in group if (arguments.only or "") in row.title}
    for name, group in {"main": rows.MAIN, "wide": rows.WIDE}.items()
}
for group in filter(None, results.values()):
    print("", report.table(group), sep="\n")

if not arguments.only and not arguments.peer:
    page = peers.ROOT / "docs" / "performance.md"
    for name, group in results.items():
        report.splice(page, name, report.table(group))
    print("", own := scaling.tables(), sep="\n")
    report.splice(page, "scaling", own)
    report.splice(page, "machine", machine())
    report.splice(peers.ROOT / "README.md", "headline", report.headline(results["main"]))
    (page.parent / "images" / "performance.svg").write_text(report.chart(results["main"]))

missed = [
    f"{row.title}: {ratio:.1f} times the Python SDK, under its floor of {row.floor:g}"
    for row, figures in results["main"].items()
    if (ratio := report.advantage(row, figures, peers.OFFICIAL)) and ratio < row.floor
]
sys.exit("\n".join(missed) or 0)

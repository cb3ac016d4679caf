"""Figures as Markdown tables and as a chart."""

import re
from html import escape

from benchmarks.peers import BARE, EVERYONE, OFFICIAL, OURS, TYPESCRIPT

COLOURS = dict(zip(EVERYONE, ("#12996b", "#8a94a3", "#b9c0cb", "#3178c6", None), strict=True))


def figure(value, unit):
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}{unit}" if unit == "/s" else f"{rounded:,g} {unit}"


def advantage(row, figures, peer):
    """How many times better this project did than the peer."""
    if peer not in figures:
        return None
    ratio = figures[OURS] / figures[peer]
    return ratio if row.unit == "/s" else 1 / ratio


def table(results):
    peers = [peer for peer in EVERYONE if any(peer in figures for figures in results.values())]
    rivals = [peer for peer in (OFFICIAL, TYPESCRIPT) if peer in peers]
    floors = any(row.floor for row in results)
    lines = [["Work", *peers, *(f"Times the {peer}" for peer in rivals), *["Floor"] * floors]]
    lines.append(["---", *["---:"] * (len(lines[0]) - 1)])
    for row, figures in results.items():
        cells = [figure(figures[peer], row.unit) if peer in figures else "" for peer in peers]
        ratios = [f"{ratio:.1f}" if (ratio := advantage(row, figures, peer)) else "" for peer in rivals]
        lines.append([row.title, *cells, *ratios, *[f"{row.floor or 0:g}"] * floors])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def headline(results):
    lines = ["| Work | mcpmint | Times the official Python SDK | Times the TypeScript SDK |", "|---|---:|---:|---:|"]
    for row, figures in results.items():
        if row.headline:
            ratios = " | ".join(f"{advantage(row, figures, peer):.1f}" for peer in (OFFICIAL, TYPESCRIPT))
            lines.append(f"| {row.title} | {figure(figures[OURS], row.unit)} | {ratios} |")
    return "\n".join(lines)


def chart(results):
    """Bars for the rates, each group scaled to its fastest."""
    parts, y = [], 10
    for row, figures in results.items():
        if row.unit != "/s":
            continue
        figures = {peer: value for peer, value in figures.items() if peer != BARE}
        y += 20
        parts.append(f'<text x="12" y="{y}" font-weight="600">{escape(row.title.replace("`", ""))}</text>')
        for peer, value in figures.items():
            y += 17
            width = max(1, 500 * value / max(figures.values()))
            parts.append(f'<text x="124" y="{y}" text-anchor="end">{peer}</text>')
            parts.append(f'<rect x="132" y="{y - 11}" width="{width:.0f}" height="13" fill="{COLOURS[peer]}"/>')
            parts.append(f'<text x="{138 + width:.0f}" y="{y}">{figure(value, row.unit)}</text>')
        y += 6
    size = f'width="720" height="{y + 12}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1c2430">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def splice(page, name, text):
    """Put text between a page's `<!-- name -->` and `<!-- /name -->`."""
    pattern = rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)"
    content, count = re.subn(pattern, lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text(), flags=re.S)
    assert count == 1, f"{page} has no place for {name}"
    page.write_text(content)

#!/usr/bin/env python3
"""Draws docs/performance/chart.svg from the benchmarks' results beside it.

Each row has a bar for llmc and one for its fastest peer, as shares of the hardware's limit. It also
rewrites each table of docs/performance.md that follows a line such as <!-- results: cpu.json -->.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from frame import LLMC, Row, format_value, read_rows

RESULTS = Path(__file__).resolve().parents[2] / "docs/performance"
WIDTH, LEFT, FULL, BAR = 920, 350, 400, 13
STYLE = """<style>
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.head { font-size: 13px; font-weight: 600 } .end { text-anchor: end } .mid { text-anchor: middle }
.note { font-size: 11px; fill: #59636e } line { stroke: #d1d9e0 }
.llmc { fill: #0b62c4 } .peer { fill: #aab3bd }
</style>"""


def text(x: float, y: float, words: str, classes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{classes}">{escape(words)}</text>'


def draw_bar(top: int, share: float, label: str, kind: str) -> Iterator[str]:
    length = FULL * share
    yield f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="{BAR - 1}" class="{kind}"/>'
    yield text(LEFT + length + 5, top + BAR - 3, label, "note" if kind == "peer" else "")


def draw_row(row: Row, top: int) -> Iterator[str]:
    assert row.limit
    yield text(LEFT - 8, top + BAR - 3, row.title, "end")
    label = f"{row.limit.share:.0%} of {row.limit.kind}, {format_value(row.figures[LLMC].value)}"
    yield from draw_bar(top, row.limit.share, f"{label} {row.unit}", "llmc")
    if peer := row.fastest_peer():
        label = f"{format_value(row.figures[peer].value)}: {peer}"
        yield from draw_bar(top + BAR, row.limit.share / row.lead_over(peer), label, "peer")


def draw_machine(hardware: str, rows: Sequence[Row], top: int) -> tuple[list[str], int]:
    """Also returns where the drawing ends."""
    shapes: list[str] = []
    bottom = top + 28
    for row in rows:
        shapes += draw_row(row, bottom)
        bottom += BAR * (2 if row.fastest_peer() else 1) + 8
    frame = [text(16, top + 14, hardware, "head")]
    for share in (0, 0.5, 1):
        x = LEFT + FULL * share
        frame.append(f'<line x1="{x:.0f}" y1="{top + 22}" x2="{x:.0f}" y2="{bottom}"/>')
        frame.append(text(x, bottom + 13, f"{share:.0%}", "note mid"))
    return frame + shapes, bottom + 26


def draw(rows: Sequence[Row]) -> str:
    title = "llmc (blue) and its fastest peer (grey), as shares of the read or the matrix rate"
    shapes, height = [text(16, 22, title)], 34
    for hardware in dict.fromkeys(row.hardware for row in rows if row.limit):
        own = [row for row in rows if row.hardware == hardware and row.limit]
        drawn, height = draw_machine(hardware, own, height)
        shapes += drawn
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{title}</title>",
            STYLE,
            f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def describe(row: Row, name: str) -> str:
    figure = row.figures[name]
    memory = f" in {figure.peak_bytes / 2**20:,.0f} MiB" if figure.peak_bytes else ""
    return f"{format_value(figure.value)} {row.unit}{memory}"


def tabulate(rows: Sequence[Row]) -> Iterator[str]:
    yield "| Row | Work | llmc | Share of the limit | Others, and llmc's lead | Rounds |"
    yield "|---|---|---|---|---|---|"
    for row in rows:
        share = str(row.limit or "")
        peers = "<br>".join(
            f"{name}: {describe(row, name)} ({row.lead_over(name):.2f} x)"
            for name in row.figures
            if name != LLMC
        )
        cells = (f"`{row.name}`", row.title, describe(row, LLMC), share, peers)
        yield f"| {' | '.join(cells)} | {len(row.figures[LLMC].rounds)} |"


def rewrite_tables(page: Path) -> None:
    def table(found: re.Match[str]) -> str:
        return "\n".join((found[1], *tabulate(read_rows(RESULTS / found[2])), ""))

    old = page.read_text(encoding="utf-8")
    new = re.sub(r"(<!-- results: (\S+) -->)\n(?:\|.*\n)*", table, old)
    page.write_text(new, encoding="utf-8")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = [row for path in sorted(RESULTS.glob("*.json")) for row in read_rows(path)]
    (RESULTS / "chart.svg").write_text(draw(rows), encoding="utf-8")
    rewrite_tables(RESULTS.with_suffix(".md"))


if __name__ == "__main__":
    main()

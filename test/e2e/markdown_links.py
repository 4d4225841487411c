"""The links between the manual's files, in the checkout or installed."""

import re
from collections.abc import Iterable
from pathlib import Path


def broken_links(pages: Iterable[Path]) -> list[str]:
    return [
        f"{page.name}: {target}"
        for page in pages
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
        if not (page.parent / target).exists()
    ]

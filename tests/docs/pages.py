"""The manual's pages, as a Markdown renderer reads them."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
MANUAL = Path(os.environ.get("GRAIL_MANUAL", ROOT))  # a release's checkout, to follow its pages on this code
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "k8s/*.md")
    for path in ROOT.glob(pattern)
)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    heading: str
    saved_as: str | None


def tokens(page):
    """A release may keep the page in another folder of its manual."""
    path = MANUAL / page if (MANUAL / page).exists() else next(MANUAL.glob(f"docs/**/{Path(page).name}"))
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def spans(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page):
    found, heading, prose = [], "", ""
    for before, token in itertools.pairwise(tokens(page)):
        if before.type == "heading_open":
            heading = token.content
        if token.type == "inline":
            prose = token.content
        if token.type == "fence":
            name = re.search(r"Save\s+this\s+as\s+`(.+)`:$", prose)
            found.append(Block(token.info, token.content, heading, name and name[1]))
            prose = ""
    return found


def anchors(page):
    """As GitHub makes them."""
    titles = (
        "".join(child.content for child in token.children)
        for before, token in itertools.pairwise(tokens(page))
        if before.type == "heading_open"
    )
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

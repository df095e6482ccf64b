"""The manual's pages, parsed into code, links and tables."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    """The number of lines before the code, in its page."""


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text())

    def _inline(self):
        return [child for token in self._tokens for child in token.children or ()]

    @property
    def blocks(self):
        """The code blocks, in order. An indented one has no language."""
        found = [token for token in self._tokens if token.type in ("fence", "code_block")]
        return [Block(token.info, token.content, token.map[0] + 1) for token in found]

    @property
    def spans(self):
        """The code within sentences and tables."""
        return [token.content for token in self._inline() if token.type == "code_inline"]

    @property
    def links(self):
        """The targets of links and images."""
        targets = (token.attrGet("href") or token.attrGet("src") for token in self._inline())
        return list(filter(None, targets))

    @property
    def anchors(self):
        """Those that GitHub makes of the headings."""
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        headings = [text.content for token, text in pairs if token.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    def table(self, heading):
        """The rows of the first table after a heading, without the table's header."""
        rows = []
        start = [token.content for token in self._tokens].index(heading)
        for token in self._tokens[start:]:
            if token.type == "table_close":
                break
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline" and rows:
                rows[-1].append(token.content)
        return rows[1:]


PAGES = {
    str(page): page
    for pattern in ("README.md", "docs/**/*.md", "examples/README.md")
    for page in map(Page, sorted(ROOT.glob(pattern)))
}

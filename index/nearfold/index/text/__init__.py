"""Text search: words become terms, and an inverted index ranks by BM25. See docs/text.md."""

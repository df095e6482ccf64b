"""Text and hybrid search. See docs/benchmarks/text.md."""

"""The results as Markdown: ratios against the targets, then every figure behind them."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.speed.results import (
    BUILD,
    FULL_VECTOR,
    NEARFOLD,
    OUR_ENGINE,
    QUERY,
    TARGET_RECALLS,
    TENTH,
    Figure,
    Outcome,
    Results,
    Work,
)

_HNSW = ("faiss-hnsw", "hnswlib", "qdrant")
_FULL = ("faiss-hnsw", "faiss-ivf")
_PCA = ("faiss-pca-hnsw", "faiss-pca-ivf")
_TITLES: dict[Work, str] = {
    "batch": "Engine, batch",
    "single": "Engine, one query",
    "server batch": "Server, batch",
    "ingest": "Durable ingest",
    "size": "Index bytes a row",
    "scale": "Ten times the rows",
}


@dataclass(frozen=True)
class Target:
    """Bounds the cost of the cheapest of `rivals` over the cost of `ours`."""

    work: Work
    against: str
    rivals: tuple[str, ...]
    at_least: float | None = None
    at_most: float | None = None
    ours: str = NEARFOLD
    recalls: tuple[float | None, ...] = (*TARGET_RECALLS, None)


TARGETS = (
    Target("batch", "SymphonyQG", ("symphonyqg",), 1, recalls=(0.95,)),
    Target("batch", "SymphonyQG", ("symphonyqg",), 2, recalls=(0.99,)),
    Target("batch", "ScaNN", ("scann",)),
    Target("batch", "fastest HNSW", _HNSW, 3),
    Target("batch", "fastest FAISS on full vectors", _FULL, 2),
    Target("batch", "fastest FAISS after PCA", _PCA),
    Target("single", "SymphonyQG", ("symphonyqg",)),
    Target("single", "ScaNN", ("scann",)),
    Target("single", "fastest HNSW", _HNSW, 2),
    Target("single", "fastest FAISS on full vectors", _FULL, 1),
    Target("single", "fastest FAISS after PCA", _PCA, 1),
    Target("server batch", "pipelined Redis", ("redis",), 2),
    Target("server batch", "our own engine", (OUR_ENGINE,), 0.7),
    Target("ingest", "Redis", ("redis",), 3),
    Target("ingest", "Chroma", ("chroma",), 3),
    Target("ingest", "Qdrant", ("qdrant",), 3),
    Target("size", "the float32 vector", (FULL_VECTOR,), 16),
    Target("scale", "a query's time at a tenth", (QUERY,), at_most=4, ours=QUERY + TENTH),
    Target("scale", "the build's time at a tenth", (BUILD,), at_most=12, ours=BUILD + TENTH),
)


def markdown(results: Results) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in results.versions.items())
    lines = [f"`{results.command}` on {results.machine}; {versions}.", "", *_ratios(results)]
    for outcome in results.outcomes:
        lines += ["", *_figures(outcome)]
    return "\n".join(lines)


def verdict(target: Target, recall: float | None, figures: list[Figure]) -> str:
    """The ratio, and all that qualifies it."""
    alike = {
        figure.contender: figure
        for figure in figures
        if figure.samples and figure.work == target.work and figure.target_recall in (recall, None)
    }
    rivals = [alike[name] for name in target.rivals if name in alike]
    if not rivals or target.ours not in alike:
        return "not run"
    ours, rival = alike[target.ours], min(rivals, key=lambda figure: figure.cost)
    ratio, notes = rival.cost / ours.cost, []
    short = [each.recall for each in (ours, rival) if each.recall and each.recall < recall]
    if target.at_least or target.at_most:
        met = ratio >= target.at_least if target.at_least else ratio <= target.at_most
        notes.append("met" if met and not short else "**missed**")
    notes += [f"recall only {reached:.4f}" for reached in short]
    notes += [f"without {name}" for name in target.rivals if name not in alike]
    return f"{ratio:.2f}x {', '.join(notes)}".strip()


def _ratios(results: Results) -> Iterator[str]:
    yield from _header("Work", "Against", "Recall", "Target", *(o.name for o in results.outcomes))
    everything = [figure for outcome in results.outcomes for figure in outcome.figures]
    for target in TARGETS:
        ours = [f for f in everything if (f.work, f.contender) == (target.work, target.ours)]
        bound = f"{target.at_least}x" if target.at_least else ""
        bound = f"at most {target.at_most}x" if target.at_most else bound
        for recall in target.recalls:
            if any(figure.target_recall == recall for figure in ours):
                cells = [verdict(target, recall, outcome.figures) for outcome in results.outcomes]
                yield _row(_TITLES[target.work], target.against, recall or "", bound, *cells)


def _figures(outcome: Outcome) -> Iterator[str]:
    yield (
        f"**{outcome.name}**: {outcome.rows:,} x {outcome.dim}, {outcome.metric}, "
        f"{outcome.queries:,} unseen queries. Times of a query are CPU microseconds."
    )
    yield ""
    yield from _header("Work", "Target", "Contender", "Median", "Range", "Recall", "Setting")
    shown = [f for f in outcome.figures if f.target_recall in (*TARGET_RECALLS, None)]
    for figure in sorted(shown, key=_place):
        cells = ["not run", "", "", figure.not_run]
        if figure.samples:
            in_seconds = figure.work == "ingest" or figure.contender.startswith(BUILD)
            unit = "B" if figure.work == "size" else "s" if in_seconds else "us"
            spread = f"{min(figure.samples):.1f}-{max(figure.samples):.1f}"
            recall = "" if figure.recall is None else f"{figure.recall:.4f}"
            cells = [f"{figure.cost:.1f} {unit}", spread, recall, figure.setting]
        yield _row(_TITLES[figure.work], figure.target_recall or "", figure.contender, *cells)


def _place(figure: Figure) -> tuple:
    cost = figure.cost if figure.samples else float("inf")
    return list(_TITLES).index(figure.work), figure.target_recall or 1, cost


def _header(*names: str) -> list[str]:
    return [_row(*names), "|---" * len(names) + "|"]


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"

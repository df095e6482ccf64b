"""The IVF-PQ FastScan index over reduced vectors, and the search through it. See docs/search.md.

`searcher` is the way in. A query goes through `transform`, `probing` picks its inverted lists,
`ivf` has FAISS scan their codes, and `rerank` measures the best on the full vectors. A stored row
goes through `transform` and `encoder`, and `fastscan` writes its codes into the lists.
"""

"""Compiled building blocks of search: metrics, distances, top-k heaps, bitmaps and ids."""

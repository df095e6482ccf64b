"""Weighted multidimensional scaling: fewer dimensions, the same near neighbours.

Equation numbers are those of Wu, Manjunath and Shin, "Dimensionality Reduction for Image
Retrieval".
"""

from nearfold.index.projection.base import Form, Projection, projection_from_arrays
from nearfold.index.projection.linear import LinearProjection
from nearfold.index.projection.sample import Sample
from nearfold.index.projection.wmds import WMDS

__all__ = ["WMDS", "Form", "LinearProjection", "Projection", "Sample", "projection_from_arrays"]

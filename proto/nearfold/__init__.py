"""Similarity search that learns from feedback and measures its own answers."""

from pkgutil import extend_path

__version__ = "0.1.0"

# In a checkout this package is spread over a folder for each layer. import-linter reads the layers
# only if their parent has no location of its own.
__path__ = extend_path(__path__, __name__)
__spec__.has_location = False

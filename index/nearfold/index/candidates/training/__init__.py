"""Building an index generation: choosing its dimension, and calibrating its effort."""

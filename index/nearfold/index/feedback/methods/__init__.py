"""The feedback methods. Each is a `Model`, listed in `feedback.method`."""

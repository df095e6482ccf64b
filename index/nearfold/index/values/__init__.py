"""The plain values that callers send and get back, and the checks on them."""

"""The first two stages of a query: retrieve candidates, and score them."""

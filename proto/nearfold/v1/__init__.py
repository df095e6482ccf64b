"""The gRPC API: protos and the stubs that `make stubs` generates from them."""

ERROR_REASON = "x-error-reason"
"""The trailer that tells apart failures which share a status code."""
REPLY_TOO_LARGE = "REPLY_TOO_LARGE"


SEARCH_COUNT = "x-search-count"
"""The header that says how many searches a `SearchMany` call carries."""

"""Background work on a collection: building, folding and compacting."""

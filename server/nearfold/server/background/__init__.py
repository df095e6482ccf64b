"""Work that no call waits for: maintenance, loading new indexes, and the recall monitor."""

"""A cluster of shards. Importing this package, or its `environment`, does not import Ray.

A coordinator's workers run the same services as ever, on a `ClusterDatabase`. Shards live in
`ShardHost` objects, the `ClusterCatalog` knows which, and a `Cluster` carries calls to both: over
Ray, or within one process. See docs/sharding.md.
"""

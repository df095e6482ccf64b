"""Shards on Ray. Importing this package, or its `environment`, does not import Ray.

A front's workers run the same services as ever, on a `ClusterDatabase`. Shards live in `ShardHost`
actors, and the `ClusterCatalog` actor knows which. See docs/sharding.md.
"""

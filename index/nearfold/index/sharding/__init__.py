"""A collection split over shards by a hash of the id: what to ask each, and how to merge.

How a `Request` reaches a shard is left to an implementation of `Transport`. See docs/sharding.md.
"""

"""Caching, hashing, seeding, batching, sharding and imports."""

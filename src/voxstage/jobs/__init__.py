"""The launchers, work in shards, the cache and the records of steps."""

"""Balancing a Dask frame, by sums over its partitions. No row comes to the client."""

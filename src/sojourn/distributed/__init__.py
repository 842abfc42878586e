"""All that uses Dask: data in partitions, and replicates on a cluster."""

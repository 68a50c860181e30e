"""The inner loops: arrays in, arrays out, with no word of Dask or Zarr.

Kernels release the GIL and start no threads of their own, so Dask's threads supply all the
parallelism. They trust their callers and check no bounds.
"""

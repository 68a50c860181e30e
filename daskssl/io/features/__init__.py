"""Feature matrices in any form, described as `Features` whose chunks tasks read for themselves.

===============  ===========================================================================
`open`           Tells the forms apart, and checks the shape and the type.
`source`         The description, `Features`, and its `FeatureChunk`.
`arrays`         Dense NumPy and Dask arrays.
`sparse`         Sparse matrices, in memory or in Dask, and the cut of all sparse rows.
`npy`, `npz`     NumPy's dense and SciPy's sparse files.
`matrix_market`  Matrix Market files.
`zarr_arrays`    Open Zarr arrays.
`elements`       Matrices in Zarr, in HDF5 and in AnnData objects, with `csc` for that form.
`stack`          Several inputs as one, with their columns matched by name.
`new_rows`       Rows that are to go with a stored graph's, in its columns.
`comparable`     Notices AnnData inputs that were normalized or reduced each by itself.
`tables/`        Tables, in files or in memory.
`distances`      Precomputed distances, in any of these forms.
`similarities`   Notices similarities that were given as distances.
===============  ===========================================================================
"""

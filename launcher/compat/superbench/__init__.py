"""SuperBench's config in, a sweep out; and the summary of what its benchmarks wrote."""

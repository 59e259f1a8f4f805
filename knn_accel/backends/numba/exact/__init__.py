"""The contract's float64 formula on the caller's rows, and the heaps that it fills."""

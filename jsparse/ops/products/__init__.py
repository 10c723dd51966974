"""Matrix products under any semiring, attention and convolution."""

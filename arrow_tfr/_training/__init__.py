"""Batches for training, made in stages: order, fetch, decode, convert and batch.

`steps.py` deals the positions of an epoch to ranks, and `orders.py` maps positions to rows. `epochs.py`
fetches and decodes those rows. `buffering.py` does these three stages for a stream, which has no row numbers.
`batching.py` converts the rows of either to NumPy, and cuts them into batches.
"""

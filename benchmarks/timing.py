"""How every figure is taken."""

import time


def best_of(action, before=lambda: None, runs=30, seconds=3.0):
    """The shortest of `runs` runs, or of as many as start within `seconds`. Results are freed untimed."""
    times = []
    while len(times) < runs and sum(times) < seconds:
        before()
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
        del result
    return min(times)

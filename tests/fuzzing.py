"""What the seeded property tests share. With FUZZ_SECONDS=100 each tries new seeds for that long."""

import copy
import itertools
import os
import random
import time

ODD_VALUES = [
    *(None, True, False, 0, -1, 2.0, 1.5, 2**53, 10**30, 1e308),
    *("", " ", "x", "2.0", "\u2028", "é\0\r\n", "=?base64?=", "x" * 300),
    *([], [[]], [None], [{}], {}, {"": {}}, {"id": 1}),
]
ODD_BYTES = [*(bytes([code]) for code in b'{}[]",:\\ 0-e.\0\xff\xc3'), b"\\ud800", b"NaN", b"1e999", b"[" * 300]


def generators(count):
    """`count` generators, the same at each run. The seed is printed, so a failure shows it last."""
    seconds = float(os.environ.get("FUZZ_SECONDS", 0))
    end = time.monotonic() + seconds
    for seed in itertools.count():
        if seed >= count and time.monotonic() >= end:
            return
        print("seed", seed)
        yield random.Random(seed)


def mutated(rng, value):
    """A copy of a JSON value with one part left out, or replaced by something odd."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return copy.deepcopy(rng.choice(ODD_VALUES))
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = mutated(rng, value[key])
    return value


def damaged(rng, data):
    """Bytes with a stretch left out, replaced or repeated."""
    start = rng.randint(0, len(data))
    end = rng.choice([start, start + 1, rng.randint(start, len(data)), len(data)])
    return data[:start] + rng.choice([b"", data[start:end] * 2, rng.choice(ODD_BYTES)]) + data[end:]


def chopped(rng, data):
    cuts = sorted(rng.randint(0, len(data)) for _ in range(rng.choice([0, 1, 5, len(data) // 20])))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]

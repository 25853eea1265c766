"""How often ct.versus is right about a call of about 1 ms, and how soon.

python -m benchmarks.versus
"""

import hashlib
import timeit

import cputune as ct
from benchmarks.accuracy import tally


def hashing(size):
    return ct.function(lambda data: hashlib.sha256(data).digest_size, setup=lambda: bytes(size))


def main():
    data = bytes(10**6)
    size = int(1e3 / min(timeit.repeat(lambda: hashlib.sha256(data), number=1, repeat=20)))
    print(f"{ct.machine()}; SHA-256 of {size:,} bytes")
    tally("identical", lambda seed: ct.versus(hashing(size), hashing(size), seed=seed), 40)
    slower = hashing(int(1.1 * size))
    tally("10% slower", lambda seed: ct.versus(hashing(size), slower, seed=seed), 20)


if __name__ == "__main__":
    main()

"""Times batched deduplication and single gets from Python, and prints a Markdown table.

Keys are 16 random bytes and values are empty. Each batch's count of new keys is checked.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from engines import ENGINES, Engine

KEY_BYTES = 16
GET_PASS_COUNT = 3

# A batch of keys, with the number of them that are new.
KeyBatch = tuple[list[bytes], int]


def generate_keys(rng: random.Random, key_count: int) -> list[bytes]:
    data = rng.randbytes(KEY_BYTES * key_count)
    return [data[offset : offset + KEY_BYTES] for offset in range(0, len(data), KEY_BYTES)]


def sample_keys(rng: random.Random, keys: list[bytes], key_count: int) -> list[bytes]:
    """Return copies, so that reading a sampled key causes no cache miss in the Python heap."""
    return [bytes(memoryview(key)) for key in rng.choices(keys, k=key_count)]


def generate_batches(
    rng: random.Random, key_count: int, batch_size: int, duplicate_fraction: float
) -> tuple[list[KeyBatch], list[bytes]]:
    """Return the batches and the distinct keys. A duplicate is any key up to its own batch."""
    batches: list[KeyBatch] = []
    distinct_keys: list[bytes] = []
    for start in range(0, key_count, batch_size):
        size = min(batch_size, key_count - start)
        duplicate_count = int(size * duplicate_fraction)
        keys = generate_keys(rng, size - duplicate_count)
        distinct_keys += keys
        keys += sample_keys(rng, distinct_keys, duplicate_count)
        batches.append((keys, size - duplicate_count))
    return batches, distinct_keys


def measure_deduplication(engine: Engine, batches: list[KeyBatch]) -> tuple[float, float]:
    """Return the elapsed seconds and the CPU seconds of all threads, including one final sync."""
    start, cpu_start = time.perf_counter(), time.process_time()
    for keys, expected_count in batches:
        if (new_count := engine.insert_new_keys(keys)) != expected_count:
            raise RuntimeError(f"expected {expected_count} new keys in a batch, got {new_count}")
    engine.sync()
    return time.perf_counter() - start, time.process_time() - cpu_start


def measure_gets(get: Callable[[bytes], object], keys: list[bytes], expected: object) -> float:
    """Return the nanoseconds per get of the median pass, after a pass that warms the caches."""
    if any(get(key) != expected for key in keys):
        raise RuntimeError(f"a get did not return {expected!r}")
    pass_nanos = []
    for _ in range(GET_PASS_COUNT):
        start = time.perf_counter_ns()
        for key in keys:
            get(key)
        pass_nanos.append(time.perf_counter_ns() - start)
    return statistics.median(pass_nanos) / len(keys)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="+", choices=ENGINES)
    parser.add_argument("--keys", type=int, default=10_000_000, help="including duplicates")
    parser.add_argument("--batch-size", type=int, default=10_000)
    parser.add_argument(
        "--duplicate-percent", type=int, default=10, choices=range(100), metavar="N"
    )
    parser.add_argument("--gets", type=int, default=200_000, help="keys in each pass of gets")
    parser.add_argument("--directory", type=Path, help="parent of the temporary stores")
    arguments = parser.parse_args()
    if min(arguments.keys, arguments.batch_size, arguments.gets) < 1:
        parser.error("--keys, --batch-size and --gets must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    rng = random.Random(1)
    batches, distinct_keys = generate_batches(
        rng, arguments.keys, arguments.batch_size, arguments.duplicate_percent / 100
    )
    present_keys = sample_keys(rng, distinct_keys, arguments.gets)
    absent_keys = generate_keys(rng, arguments.gets)
    print("| engine | deduplication, s | CPU, s | present get, ns | absent get, ns |")
    print("|---|---:|---:|---:|---:|")
    for name in arguments.engines:
        with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
            engine = ENGINES[name](Path(directory, "store"))
            seconds, cpu_seconds = measure_deduplication(engine, batches)
            print(f"| {name} | {seconds:.2f} | {cpu_seconds:.2f} ", end="", flush=True)
            get = engine.prepare_gets()
            present_nanos = measure_gets(get, present_keys, b"")
            print(f"| {present_nanos:.0f} | {measure_gets(get, absent_keys, None):.0f} |")
            engine.close()


if __name__ == "__main__":
    main()

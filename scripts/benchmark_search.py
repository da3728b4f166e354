"""Run `jaxpost search` at its default effort for several seeds, each from a cold start."""

import argparse
import json
import statistics
import subprocess
import sys
import time

from benchmark import describe, in_new_process


def search(atoms: int, seed: int) -> tuple[int, bool, float]:
    words = f"-m jaxpost search --atoms {atoms} --seed {seed} --json".split()
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *words], capture_output=True, check=True)
    found = json.loads(done.stdout)
    return len(found["modes"]), found["all_n"], time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    print(in_new_process(describe), flush=True)
    print("\n| atoms | modes, by seed | proved for all n | median time |\n" + "| --- " * 4 + "|")
    for atoms in 3, 4, 5:
        counts, proved, seconds = zip(*(search(atoms, seed) for seed in seeds), strict=True)
        listed, median = " ".join(map(str, counts)), statistics.median(seconds)
        print(
            f"| {atoms} | {listed} | {sum(proved)} of {len(seeds)} | {median:.0f} s |", flush=True
        )


if __name__ == "__main__":
    main()

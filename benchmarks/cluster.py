"""From Parquet to weights, table and effect, on two worker processes of 2 GB each.

    python benchmarks/cluster.py [--rows 50000000] [--method entropy]

It writes the files to a temporary folder, about 5 GB by default, and deletes them. It compares each
call's time for a row with that of the same call on a million rows in memory.
"""

import argparse
import ast
import multiprocessing
import resource
import tempfile
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import balancekit as bk
from common import timed

FORMULA = "treat ~ . - y"
ROWS_IN_A_FILE = 500_000
IN_MEMORY = 1_000_000


def draw(rows, seed):
    """As `common.synthetic`, with one model for every seed. The true effect is 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20, rows))
    x[10:] = x[10:] > 0.5
    signal = np.random.default_rng(0).normal(size=20) / np.sqrt(20) @ x
    treat = (rng.logistic(size=rows) < signal - 0.7).astype(int)
    y = treat + signal + x[0] ** 2 + rng.normal(size=rows)
    return pd.DataFrame({f"x{j}": own for j, own in enumerate(x)} | {"treat": treat, "y": y})


def write(folder, rows):
    for number in range(rows // ROWS_IN_A_FILE):
        draw(ROWS_IN_A_FILE, number + 1).to_parquet(Path(folder) / f"part-{number:05}.parquet")


def calls(data, options):
    seconds = {}
    seconds["weights"], w = timed(lambda: bk.balance(FORMULA, data, **options))
    seconds["table"], table = timed(w.balance_table)
    seconds["effect"], effect = timed(lambda: w.effect("y"))
    seconds["all"] = sum(seconds.values())
    return pd.Series(seconds), table, effect


def in_memory(options):
    data = draw(IN_MEMORY, 1)
    return pd.concat([calls(data, options)[0] for _ in range(3)], axis=1).min(axis=1)


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--method", default="entropy")
    parser.add_argument("--options", type=ast.literal_eval, default={}, help="a dict")
    arguments = parser.parse_args()
    options = {"method": arguments.method, "progress": False, **arguments.options}
    warnings.simplefilter("ignore", bk.BalanceWarning)
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with tempfile.TemporaryDirectory() as folder:
        # In another process, so that the client's peak memory is its own.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write, (folder, arguments.rows))
            local = pool.apply(in_memory, (options,))
        with (
            LocalCluster(host="127.0.0.1", dashboard_address=None, **settings) as cluster,
            Client(cluster) as client,
        ):
            seconds, table, effect = calls(dd.read_parquet(folder), options)
            workers = client.run(peak_gb).values()
    ratio = seconds / arguments.rows / (local / IN_MEMORY)
    print(pd.DataFrame({"cluster": seconds, "a million": local, "ratio by row": ratio}).round(2))
    print(
        f"Largest |SMD| {table['smd'].abs().max():.1e}. Effect {effect.estimate:.4f}, {effect.ci}."
    )
    print(f"Peak memory: client {peak_gb():.2f} GB, workers", *(f"{own:.2f}" for own in workers))


if __name__ == "__main__":
    main()

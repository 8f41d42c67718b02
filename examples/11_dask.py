"""A blocked matmul on Dask. For more machines, give Client a scheduler's address instead."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import dnnlpy as dn

WORKERS = 2


def block_product(row, column):
    """One block of the result, from a row of blocks of a and a column of blocks of b."""
    total = dn.matmul(row[0], column[0])
    for a, b in zip(row[1:], column[1:]):
        dn.matmul(a, b, post_ops=[dn.post.accumulate()], out=total)
    return total


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in [(1024, 768), (768, 512)])
    left, right = da.from_array(a, chunks=256), da.from_array(b, chunks=256)
    product = da.blockwise(block_product, "ij", left, "ik", right, "kj", meta=a[:0, :0])

    # Each worker runs one task at a time, and oneDNN spreads it over that worker's share of cores.
    share = max(1, dn.get_num_threads() // WORKERS)
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        client.run(dn.set_num_threads, share)
        print("oneDNN threads on each worker:", *client.run(dn.get_num_threads).values())
        result = product.compute()

    dn.testing.assert_close(result, dn.reference.matmul(a, b))
    print(f"{result.shape} in {product.numblocks} blocks agrees with the reference")

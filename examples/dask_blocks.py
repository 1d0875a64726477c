"""A kernel over an array that no worker could hold, on a local Dask cluster.

It needs `dask[array,distributed]`. Each block is made, mapped, hashed and dropped, and the hashes
are compared with those of one process.
"""

import argparse
import hashlib
import resource
import sys
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import simdfrag as sf

MIB = 1 << 20
BLOCK = 4 * MIB  # halves, so 8 MiB


@sf.kernel
def swish(x: Any, gain: Any) -> Any:
    return sf.mac(x * sf.sigmoid(x), gain, 0.25)


def make_block(block_id: tuple[int]) -> Any:
    """Stands for a read from storage: random halves, which depend only on the block's number."""
    return np.frombuffer(np.random.default_rng(block_id).bytes(2 * BLOCK), sf.half)


def digest(block: Any) -> Any:
    # The sign and payload of a NaN are unspecified, so all NaNs count as one.
    known = sf.mask_fill(block, sf.isnan(block), np.nan)
    return np.frombuffer(hashlib.sha256(known).digest(), np.uint8)


def peak_mib() -> int:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--array-mib", type=int, default=1024, help="the size of the array")
    parser.add_argument("--worker-mib", type=int, default=384, help="each worker's memory limit")
    options = parser.parse_args()
    blocks = -(-options.array_mib * MIB // (2 * BLOCK))

    x = da.map_blocks(make_block, chunks=((BLOCK,) * blocks,), meta=np.empty(0, sf.half))
    y = x.map_blocks(swish, 1.5)
    digests = y.map_blocks(digest, chunks=(32,), meta=np.empty(0, np.uint8))

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=options.worker_mib * MIB,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status pages: any free port
    )
    with cluster, Client(cluster) as client:
        client.run(sf.set_num_threads, 1)  # the workers share the cores among themselves
        on_cluster = digests.compute()
        peak = max(client.run(peak_mib).values())

    alone = np.concatenate([digest(swish(make_block((i,)), 1.5)) for i in range(blocks)])
    print(f"array: {y.nbytes // MIB} MiB of {y.dtype} in {blocks} blocks")
    print(f"worker: limit {options.worker_mib} MiB, peak {peak} MiB")
    if not np.array_equal(on_cluster, alone):
        sys.exit("the cluster's bits differ from one process's")
    print(f"the same bits as one process: {hashlib.sha256(alone.tobytes()).hexdigest()[:16]}")


if __name__ == "__main__":
    main()

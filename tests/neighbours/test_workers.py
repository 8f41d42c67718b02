"""Packs and fused functions travel to joblib and Dask workers."""

import runpy

import numpy as np
import pytest

import dnnlpy as dn

pytestmark = pytest.mark.neighbours

MODULE = """
import dnnlpy as dn

@dn.fuse
def layer(x, weights):
    return dn.relu(x @ weights + 1)
"""


@pytest.fixture(scope="module", params=["joblib", "dask"])
def remote(request):
    """A function that makes a call in another process."""
    if request.param == "joblib":
        from joblib import Parallel, delayed

        with Parallel(2, max_nbytes=1024) as parallel:  # larger arrays arrive memory-mapped
            yield lambda function, *args: parallel([delayed(function)(*args)])[0]
    else:
        from distributed import Client, LocalCluster

        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        with cluster, Client(cluster) as client:
            yield lambda function, *args: client.submit(function, *args).result(120)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8"])
def test_a_pack(remote, randn, dtype):
    x, weights = randn(9, 96), randn(96, 80)
    packed = dn.pack(weights, dtype)
    dn.testing.assert_close(remote(dn.matmul, x, packed), x @ packed)
    dn.testing.assert_close(x @ remote(dn.pack, weights, dtype), x @ packed)


def test_a_fused_function_from_a_scripts_top_level(remote, randn, tmp_path):
    (script := tmp_path / "script.py").write_text(MODULE)
    layer, x, weights = runpy.run_path(script)["layer"], randn(9, 96), randn(96, 80)
    dn.testing.assert_close(remote(layer, x, weights), np.maximum(x @ weights + 1, 0))


def test_a_fused_closure(remote, randn):
    x, packed, bias = randn(80, 96), dn.pack(randn(96, 80)), randn(80)
    layer = dn.fuse(lambda x: dn.gelu(x @ packed + bias))
    expected = layer(x)
    result = remote(layer, x)
    assert type(result) is np.ndarray
    dn.testing.assert_close(result, expected)

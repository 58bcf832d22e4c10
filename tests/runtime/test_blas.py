import numpy  # noqa: F401
from threadpoolctl import ThreadpoolController

from mptrain.runtime import blas


def test_the_limit_lasts_until_its_last_user_has_left():
    pools = blas._controller().select(user_api="blas")
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        before = [pool["num_threads"] for pool in pools.info()]
        first, second = blas.one_blas_thread(), blas.one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert [pool["num_threads"] for pool in pools.info()] == [1] * len(before)
        second.__exit__(None, None, None)
        assert [pool["num_threads"] for pool in pools.info()] == before

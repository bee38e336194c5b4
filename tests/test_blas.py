"""A solve that limits BLAS gives its threads back."""

from threadpoolctl import threadpool_info, threadpool_limits

from ctlc.stdlib.runtime.numerics.blas import one_blas_thread


def threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_the_limit_lasts_until_the_last_of_overlapping_solves_ends():
    with one_blas_thread(with_scipy=True):
        pass
    with threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread(with_scipy=True)
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() == before

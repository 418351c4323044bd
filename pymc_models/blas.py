"""Control of the threads of NumPy's linear algebra."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_get_thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one thread. On small products, threads that wait on a busy core only add time."""
    with _get_thread_pools().limit(limits=1, user_api="blas"):
        yield

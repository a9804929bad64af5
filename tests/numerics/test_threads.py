"""The limit on NumPy's BLAS, and the threads that are ours."""

import threading

import pytest
from threadpoolctl import threadpool_limits

from balancekit.learners import in_threads
from balancekit.numerics.gram import one_pool


@pytest.mark.parametrize("allowed", [1, 2])
def test_our_threads_follow_the_users_limit_and_not_our_own(allowed):
    with threadpool_limits(allowed), one_pool():
        used = set(in_threads(lambda _: threading.get_ident(), range(4), worthwhile=True))
    assert (threading.get_ident() in used) == (allowed == 1)

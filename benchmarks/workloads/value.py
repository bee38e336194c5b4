"""Value functions. ctlc's time also covers its pilot run, its checks, the standard errors and the value."""

from functools import partial

import peers

from . import Workload

WORKLOADS = [
    Workload(
        "chain", "grad_lstd", "chain", 2, "4,096 chains of 2,000 steps, 9 features", partial(peers.fastest, "chain")
    ),
]

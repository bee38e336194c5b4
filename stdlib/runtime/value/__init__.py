"""Value functions of chains with no end: the drivers of grad_lstd, lstd and policy_iteration."""

"""The kernel that answers for one state, in a fraction of the time that array code takes."""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler.program import Kernel, Plan, put


def with_decision(plan: Plan) -> Plan:
    """A plan that has the function "policy" gets it as a kernel too. It is compiled only if it is called."""
    policy = next((function for function in plan.functions if function.name == "policy"), None)
    if policy is None:
        return plan
    kernel, actions = Kernel("decide", policy.summary), policy.results["actions"]
    kernel.do(put(kernel.output("decided actions", actions.shape), actions))
    return replace(plan, kernels=[*plan.kernels, kernel])

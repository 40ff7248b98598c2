"""The search for every kind of leak, in the order in which one informs the next."""

import numpy as np
from jaxtyping import Bool

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.logs.leaks import names
from orcaid_jax.logs.leaks.clocks import clocks
from orcaid_jax.logs.leaks.next_rows import next_rows
from orcaid_jax.logs.leaks.outcomes import end_flags, named_outcomes, rewards
from orcaid_jax.logs.leaks.rows import Rows


def find_leaks(rows: Rows, included: Bool[np.ndarray, "F"]) -> dict[str, str]:
    """The features that must get no weight, each with the reason. The user vouches for some."""
    for search in (named_outcomes, next_rows, rewards, end_flags, clocks):
        rows.leaks = search(rows) | rows.leaks
    leaks = {i: reason for i, reason in sorted(rows.leaks.items()) if not included[i]}
    if leaks and rows.varying <= leaks.keys():
        # Nothing else can explain the actions, so this is a sweep, unless names say otherwise.
        leaks = {i: reason for i, reason in leaks.items() if names.is_leak(rows.names[i])}
        if leaks and rows.varying <= leaks.keys():
            listed = ", ".join(f"{rows.names[i]!r} is {reason}" for i, reason in leaks.items())
            raise OrcaidError(
                f"no feature is left to fit the actions to: {listed}; name with --include those "
                "that the policy did observe"
            )
    return {rows.names[i]: reason for i, reason in leaks.items()}

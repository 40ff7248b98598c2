"""The search for every kind of leak, in the order in which one informs the next."""

import numpy as np
from jaxtyping import Bool, Float, Shaped

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.logs.glitches import without_glitches
from orcaid_jax.logs.leaks import names as vocabulary
from orcaid_jax.logs.leaks.clocks import clocks
from orcaid_jax.logs.leaks.next_rows import next_rows
from orcaid_jax.logs.leaks.outcomes import end_flags, named_outcomes, rewards
from orcaid_jax.logs.leaks.rows import Rows


def find_leaks(
    obs: Float[np.ndarray, "N F"],
    actions: Shaped[np.ndarray, "N A"],
    names: list[str],
    action_names: list[str],
    after: Bool[np.ndarray, "F"],
    included: Bool[np.ndarray, "F"],
    observation: bool,
) -> dict[str, str]:
    """The features that must get no weight, each with the reason.

    Args:
        after: Which features stand to the right of the actions.
        included: Which features the user vouches for.
        observation: Whether the file says that the features are what the policy observed.
    """
    obs, actions = without_glitches(obs), without_glitches(actions)
    rows = Rows(obs, actions, names, action_names, after & ~after.all(), observation)
    for search in (named_outcomes, next_rows, rewards, end_flags, clocks):
        rows.leaks = search(rows) | rows.leaks
    leaks = {i: reason for i, reason in sorted(rows.leaks.items()) if not included[i]}
    if leaks and rows.varying <= leaks.keys():
        # Nothing else can explain the actions, so this is a sweep, unless names say otherwise.
        leaks = {i: reason for i, reason in leaks.items() if vocabulary.is_leak(names[i])}
        if leaks and rows.varying <= leaks.keys():
            listed = ", ".join(f"{names[i]!r} is {reason}" for i, reason in leaks.items())
            raise OrcaidError(
                f"no feature is left to fit the actions to: {listed}; name with --include those "
                "that the policy did observe"
            )
    return {names[i]: reason for i, reason in leaks.items()}

"""Proofs about rules, by linear programs."""

from orcaid_jax.verify.audit import Audit, Overlap, audit
from orcaid_jax.verify.claims import Verdict, check
from orcaid_jax.verify.jumps import Jump, largest_jumps
from orcaid_jax.verify.ranges import action_range, possible_actions
from orcaid_jax.verify.robustness import Radius, radius
from orcaid_jax.verify.solver import Unknown

__all__ = [
    "Audit",
    "Jump",
    "Overlap",
    "Radius",
    "Unknown",
    "Verdict",
    "action_range",
    "audit",
    "check",
    "largest_jumps",
    "possible_actions",
    "radius",
]

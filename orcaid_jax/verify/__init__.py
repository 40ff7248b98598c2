"""Proofs about rules, by linear programs."""

from orcaid_jax.rules.text import quoted
from orcaid_jax.verify.audit import Audit, Overlap, audit
from orcaid_jax.verify.claims import Verdict, check
from orcaid_jax.verify.coverage import Coverage
from orcaid_jax.verify.jumps import Jump, largest_jumps
from orcaid_jax.verify.margins import Margin
from orcaid_jax.verify.ranges import action_range, possible_actions
from orcaid_jax.verify.robustness import Radius, radius
from orcaid_jax.verify.scope import covered_region
from orcaid_jax.verify.solver import Unknown

__all__ = [
    "Audit",
    "Coverage",
    "Jump",
    "Margin",
    "Overlap",
    "Radius",
    "Unknown",
    "Verdict",
    "action_range",
    "audit",
    "check",
    "covered_region",
    "largest_jumps",
    "possible_actions",
    "quoted",
    "radius",
]

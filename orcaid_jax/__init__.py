"""Turn a trained deep RL policy into a few linear rules that a person can read."""

from orcaid_jax import envs, teachers, verify
from orcaid_jax.core.errors import Interrupted, OrcaidError, OrcaidWarning, Status
from orcaid_jax.core.run import Run
from orcaid_jax.evaluation.episodes import evaluate
from orcaid_jax.evaluation.report import Report
from orcaid_jax.explain.explorer import Page, explore
from orcaid_jax.explain.judging.judge import Judgement, judge
from orcaid_jax.explain.plot import plot
from orcaid_jax.explain.server import serve
from orcaid_jax.exporters.export import export
from orcaid_jax.improvement.finetune import Tuned, finetune
from orcaid_jax.improvement.improve import Improvement, improve
from orcaid_jax.methods.dagger import Dagger, Viper
from orcaid_jax.methods.fipe import Fipe
from orcaid_jax.methods.orcaid import Orcaid
from orcaid_jax.methods.paper import Paper
from orcaid_jax.offline.fit import fit
from orcaid_jax.recipes import default_recipe, distill, paper_recipe
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import simplify
from orcaid_jax.storage.saving import load, save
from orcaid_jax.students import AxisTree, Knn, ObliqueTree, Svm
from orcaid_jax.sweeps.sweep import Sweep, sweep

__all__ = [
    "AxisTree",
    "Dagger",
    "Fipe",
    "Improvement",
    "Interrupted",
    "Judgement",
    "Knn",
    "ObliqueTree",
    "Orcaid",
    "OrcaidError",
    "OrcaidWarning",
    "Page",
    "Paper",
    "Report",
    "RuleSet",
    "Run",
    "Status",
    "Svm",
    "Sweep",
    "Tuned",
    "Viper",
    "default_recipe",
    "distill",
    "envs",
    "evaluate",
    "explore",
    "export",
    "finetune",
    "fit",
    "improve",
    "judge",
    "load",
    "paper_recipe",
    "plot",
    "save",
    "serve",
    "simplify",
    "sweep",
    "teachers",
    "verify",
]

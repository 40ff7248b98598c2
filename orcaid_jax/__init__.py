"""Turn a trained deep RL policy into a few linear rules that a person can read."""

from orcaid_jax import envs, kernels, teachers, verify
from orcaid_jax.checks.methods import check_method
from orcaid_jax.checks.students import check_student
from orcaid_jax.core.atomic import check_writable
from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import Interrupted, OrcaidError, OrcaidWarning, Status
from orcaid_jax.core.method import Method, Plan, RoundInfo
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.rollouts import RolloutBatch, RolloutRequest
from orcaid_jax.core.run import Round, Run
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.evaluation.episodes import evaluate
from orcaid_jax.evaluation.report import Report
from orcaid_jax.explain.explorer import Page, explore
from orcaid_jax.explain.judging.judge import Judgement, judge
from orcaid_jax.explain.plot import plot, plot_format
from orcaid_jax.explain.server import serve
from orcaid_jax.exporters.export import export
from orcaid_jax.improvement.finetune import Tuned, finetune
from orcaid_jax.improvement.improve import Improvement, improve
from orcaid_jax.loop.distiller import Distiller
from orcaid_jax.loop.state import LoopState
from orcaid_jax.methods.dagger import Dagger, Viper
from orcaid_jax.methods.fipe import Fipe
from orcaid_jax.methods.orcaid import Orcaid
from orcaid_jax.methods.paper import Paper
from orcaid_jax.offline.fit import fit
from orcaid_jax.recipes import default_recipe, distill, distiller, paper_recipe
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import simplify
from orcaid_jax.storage.saving import load, save
from orcaid_jax.students import AxisTree, Knn, ObliqueTree, Sklearn, Svm
from orcaid_jax.sweeps.result import Sweep
from orcaid_jax.sweeps.sweep import sweep

__all__ = [
    "AxisTree",
    "Dagger",
    "Dataset",
    "Distiller",
    "Fipe",
    "FitRequest",
    "Improvement",
    "Interrupted",
    "Judgement",
    "Knn",
    "LoopState",
    "Method",
    "Model",
    "ObliqueTree",
    "Orcaid",
    "OrcaidError",
    "OrcaidWarning",
    "Page",
    "Paper",
    "Plan",
    "Report",
    "RolloutBatch",
    "RolloutRequest",
    "Round",
    "RoundInfo",
    "RuleSet",
    "Run",
    "Sklearn",
    "Spec",
    "Status",
    "Student",
    "Svm",
    "Sweep",
    "Tuned",
    "Viper",
    "check_method",
    "check_student",
    "check_writable",
    "default_recipe",
    "distill",
    "distiller",
    "envs",
    "evaluate",
    "explore",
    "export",
    "finetune",
    "fit",
    "improve",
    "judge",
    "kernels",
    "load",
    "paper_recipe",
    "plot",
    "plot_format",
    "pytree",
    "save",
    "serve",
    "simplify",
    "static",
    "sweep",
    "teachers",
    "verify",
]

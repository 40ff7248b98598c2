"""Models that are fitted to a teacher's actions."""

from orcaid_jax.students.axis_tree import AxisTree
from orcaid_jax.students.knn import Knn
from orcaid_jax.students.oblique.student import ObliqueTree
from orcaid_jax.students.sklearn.student import Sklearn, as_student
from orcaid_jax.students.svm import Svm

__all__ = ["AxisTree", "Knn", "ObliqueTree", "Sklearn", "Svm", "as_student"]

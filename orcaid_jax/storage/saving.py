"""Saving and loading rules and other students."""

from orcaid_jax.core.atomic import write_bytes
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.model import Policy
from orcaid_jax.core.policy import PolicyFn
from orcaid_jax.core.programs import make_room
from orcaid_jax.rules.override import completed
from orcaid_jax.rules.simplify import RulesLike, finished, simplify
from orcaid_jax.storage import model_file, rule_file
from orcaid_jax.storage.documents import MAX_BYTES, read
from orcaid_jax.students.knn import Neighbours
from orcaid_jax.students.svm import Margins
from orcaid_jax.teachers.wrapping import wrap


def save(rules: RulesLike, path: PathLike) -> None:
    """Write rules, a kNN or an SVM as JSON. An existing file is replaced whole or not at all.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> ox.save(rules, "rules.json")
    """
    model = finished(rules)
    if isinstance(model, Neighbours | Margins):
        content = model_file.as_json(model).encode()
    else:
        content = rule_file.as_json(simplify(model)).encode()
    if len(content) > MAX_BYTES:
        raise OrcaidError(
            f"{path} would pass the limit of 128 MiB, and not load; use a smaller model"
        )
    write_bytes(path, content)


def load(path: PathLike, *, teacher: PolicyFn | None = None) -> Policy:
    """Read the `RuleSet` or the model that `save` wrote. Nothing in the file is run.

    An improved policy's file holds its rules alone. With its `teacher`, the policy comes back.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> ox.save(rules, "rules.json")
        >>> str(ox.load("rules.json")) == str(rules)
        True
    """
    make_room()
    formats = rule_file, model_file
    model = read(path, {each.FORMAT: (each.VERSION, each.from_document) for each in formats})
    return model if teacher is None else completed(model, wrap(model, teacher)[1])

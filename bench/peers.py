"""CART, Cubist and RuleFit as students of the same loop, within the same size.

Each is fitted on the host by its own library. Its rules are then read into arrays, so that it
plays as fast as a tree, and those arrays are checked against the library's own predictions.
CART for discrete actions predicts quickly enough to play by itself, through `ox.Sklearn`.
"""

import re
import time
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import orcaid_jax as ox

UNLIMITED = -np.inf, np.inf
# On all rows, RuleFit would spend its whole cap on the first round, and see no states of its own.
RULEFIT_ROWS = 4000


class Rule(NamedTuple):
    conditions: list  # of (feature, "<=" or ">", threshold)
    terms: dict  # by action: a coefficient for each feature, then the offset
    limits: tuple = UNLIMITED  # on what this rule predicts


class Learnt(NamedTuple):
    rules: list
    predict: object  # the library's own
    size: int
    default: object = None  # with this, rules are averaged, and it stands in where none fires
    limits: object = UNLIMITED  # on each action
    trims: object = UNLIMITED  # on each feature, in the formulas


def definition_7(rules):
    cuts = {(feature, cut) for rule in rules for feature, _, cut in rule.conditions}
    return len(cuts) + uses_and_terms(rules)


def uses_and_terms(rules):
    return sum(len(r.conditions) + np.count_nonzero(list(r.terms.values())) for r in rules)


def constant(value, width):
    return np.append(np.zeros(width), value)


def spread(count, actions):
    """`count` rules shared among one model for each action."""
    return [max((count + action) // actions, 1) for action in range(actions)]


def each_action(models):
    return lambda x: np.column_stack([model.predict(x) for model in models])


def cart(x, y, count, seed):
    model = DecisionTreeRegressor(max_leaf_nodes=max(count, 2), random_state=seed).fit(x, y)
    tree = model.tree_

    def leaves(node, path):
        if tree.children_left[node] < 0:
            values = enumerate(tree.value[node, :, 0])
            return [Rule(path, {action: constant(v, x.shape[1]) for action, v in values})]
        sides = ("<=", tree.children_left[node]), (">", tree.children_right[node])
        feature, cut = tree.feature[node], tree.threshold[node]
        return [r for side, child in sides for r in leaves(child, [*path, (feature, side, cut)])]

    rules = leaves(0, [])
    return Learnt(rules, lambda x: model.predict(x).reshape(len(x), -1), definition_7(rules))


def cubist(x, y, count, seed):
    from cubist import Cubist

    models = [
        Cubist(n_rules=n, random_state=seed).fit(x, column)
        for n, column in zip(spread(count, y.shape[1]), y.T, strict=True)
    ]
    rules, headers = [], []
    for action, model in enumerate(models):
        header, *texts = model.model_.split("\nconds=")
        headers.append([field(header, name) for name in ("globalmean", "floor", "ceiling")])
        rules += [cubist_rule(text, action, x.shape[1], model.extrapolation) for text in texts]
    default, *limits = np.transpose(headers)
    return Learnt(rules, each_action(models), definition_7(rules), default, limits)


def field(text, name):
    return float(re.search(rf'{name}="(.*?)"', text)[1])


def cubist_rule(text, action, width, extrapolation):
    found = re.findall(r'att="var(\d+)" cut="(.*?)" result="(.*?)"', text)
    terms = constant(field(text, "coeff"), width)
    for feature, value in re.findall(r'att="var(\d+)" coeff="(.*?)"', text):
        terms[int(feature)] = float(value)
    least, most = field(text, "loval"), field(text, "hival")
    low, high = least - extrapolation * (most - least), most + extrapolation * (most - least)
    limits = max(low, 0) if least >= 0 else low, min(high, 0) if most <= 0 else high
    return Rule([(int(f), side, float(cut)) for f, cut, side in found], {action: terms}, limits)


def rulefit(x, y, count, seed):
    from imodels import RuleFitRegressor

    rows = np.random.default_rng(seed).permutation(len(x))[:RULEFIT_ROWS]
    x, y = x[rows], y[rows]
    # Without cross-validation it takes the weakest penalty that meets the count, 6 times sooner.
    models = [
        RuleFitRegressor(max_rules=n, cv=False, random_state=seed).fit(x, column)
        for n, column in zip(spread(count, y.shape[1]), y.T, strict=True)
    ]
    rules, width = [], x.shape[1]
    for action, model in enumerate(models):
        gains = np.array(model.coef[:width]) * model.friedscale.scale_multipliers
        rules.append(Rule([], {action: np.append(gains, model.intercept)}))
        for rule in model.rules_without_feature_names_:
            cuts = rule.agg_dict.items()
            conditions = [(int(name[2:]), side, float(cut)) for (name, side), cut in cuts]
            rules.append(Rule(conditions, {action: constant(rule.args[0], width)}))
    # The ORCAID paper does not charge RuleFit for distinct conditions.
    trims = models[0].winsorizer.winsor_lims
    return Learnt(rules, each_action(models), uses_and_terms(rules), trims=trims)


@ox.pytree
class Boxes(ox.Model):
    """Rules whose conditions each test one feature."""

    box: jax.Array  # [2, K, F]: a rule fires above the first and up to the second
    heads: jax.Array  # [K, A, F + 1]
    owns: jax.Array  # [K, A]: 1 where a rule gives an action
    rule_limits: jax.Array  # [2, K, 1]
    limits: jax.Array  # [2, A]
    trims: jax.Array  # [2, F]
    default: jax.Array  # [A]: NaN where rules add up
    counted: jax.Array

    @property
    def size(self):
        return self.counted

    def outputs(self, obs):
        fires = jnp.all((obs > self.box[0]) & (obs <= self.box[1]), axis=1)[:, None] * self.owns
        values = jnp.clip(self.heads @ jnp.append(jnp.clip(obs, *self.trims), 1), *self.rule_limits)
        total, votes = jnp.sum(fires * values, axis=0), fires.sum(axis=0)
        mean = jnp.where(votes > 0, total / votes, self.default)
        return jnp.clip(jnp.where(jnp.isnan(self.default), total, mean), *self.limits)


def as_boxes(fitted, spec, slots):
    width, actions = len(spec.features), len(spec.actions)
    box = np.tile(np.reshape(UNLIMITED, (2, 1, 1)), (slots, width))
    heads, owns = np.zeros((slots, actions, width + 1)), np.zeros((slots, actions))
    rule_limits = box[..., :1].copy()
    for k, rule in enumerate(fitted.rules):
        rule_limits[:, k, 0] = rule.limits
        for feature, side, cut in rule.conditions:
            end, tighter = (1, min) if side == "<=" else (0, max)
            box[end, k, feature] = tighter(box[end, k, feature], cut)
        for action, terms in rule.terms.items():
            heads[k, action], owns[k, action] = terms, 1
    limits = np.broadcast_to(np.reshape(fitted.limits, (2, -1)), (2, actions))
    trims = np.broadcast_to(np.reshape(fitted.trims, (2, -1)), (2, width))
    default = np.full(actions, np.nan) if fitted.default is None else fitted.default
    arrays = map(np.float32, (box, heads, owns, rule_limits, limits, trims, default))
    return Boxes(*arrays, np.int32(fitted.size), spec=spec)


@dataclass(eq=False)
class Fitter:
    """Fits as many rules as the size allows. Past its cap in CPU seconds, it fits no more."""

    library: object
    size: int
    cap: float
    seed: int
    caps_search: bool = True  # whether the search for the count uses up the cap
    count: int = 0  # rules to ask for
    fits: int = 0
    seconds: float = 0
    kept_seconds: float = 0  # without the fits that only served to find the count
    latest: tuple = ()

    def __call__(self, data, spec):
        if (self.seconds if self.caps_search else self.kept_seconds) < self.cap:
            real = np.asarray(data.weight) > 0
            x, y = (np.asarray(part)[real].astype(float) for part in (data.obs, data.target))
            fitted = self._within_size(x, y)
            self.fits += 1
            self.latest = as_boxes(fitted, spec, self.size), fitted, x[:: len(x) // 200]
        return self.latest[0]

    def _within_size(self, x, y):
        actions = y.shape[1]
        count, too_many, best = self.count or max(self.size // (x.shape[1] + 4), 1), np.inf, None
        kept_seconds = 0
        # The first round searches for the count. Later ones start from the last.
        for attempt in range(12):
            start = time.process_time()
            with warnings.catch_warnings(action="ignore"):
                fitted = self.library(x, y, count, self.seed)
            seconds = time.process_time() - start
            self.seconds += seconds
            wanted = max(int(count * (self.size / max(fitted.size, 1)) ** 0.8), 1)
            if fitted.size <= self.size:
                best, kept_seconds = fitted, seconds
                self.count = min(wanted, too_many - 1, self.size)
                if self.fits or self.count <= count or attempt >= 3:
                    break
                count = self.count
            elif best is None and count > 1:
                too_many, count = count, wanted
            else:
                break
        self.kept_seconds += kept_seconds
        if best is None:  # not even its smallest model fits, which leaves the mean action
            means = {a: constant(y[:, a].mean(), x.shape[1]) for a in range(actions)}
            return Learnt([Rule([], means)], lambda x: np.tile(y.mean(0), (len(x), 1)), actions)
        return best

    def check(self):
        boxes, fitted, x = self.latest
        with warnings.catch_warnings(action="ignore"):
            expected = np.clip(fitted.predict(x), *boxes.spec.action_bounds)
        agree = np.abs(boxes(x) - expected).max(axis=1) < 1e-3
        assert agree.mean() > 0.98, "the arrays are not the library's model"


@ox.pytree
class Peer(ox.Student):
    fitter: Fitter = ox.static()
    on_host = True

    @property
    def max_size(self):
        return self.fitter.size

    def init(self, spec):
        return as_boxes(Learnt([], None, 0), spec, self.max_size)

    def fit(self, key, data, start, request):
        return self.fitter(data, start.spec)


def classifier(max_size):
    return ox.Sklearn(SizedCart(max_size), size=lambda fitted: fitted.size_)


class SizedCart(ClassifierMixin, BaseEstimator):
    """CART for discrete actions, with the most leaves that the size allows."""

    def __init__(self, max_size):
        self.max_size = max_size

    def fit(self, x, y, sample_weight=None):
        model = DecisionTreeClassifier(max_leaf_nodes=self.max_size // 2, random_state=0)
        model.fit(x, y, sample_weight)
        # It grows best first, so a smaller tree is its first nodes.
        sizes = ((n, class_size(model, n)) for n in range(model.tree_.node_count, 0, -2))
        nodes, self.size_ = next((n, size) for n, size in sizes if size <= self.max_size)
        self.model_ = model.set_params(max_leaf_nodes=max(nodes // 2 + 1, 2))
        self.classes_ = model.fit(x, y, sample_weight).classes_
        return self

    def predict(self, x):
        return self.model_.predict(x)


def class_size(model, nodes):
    """Of its first `nodes` nodes. As in our rules, a split between equal actions is dropped."""
    tree = model.tree_
    lefts, rights, features, cuts = (
        getattr(tree, name) for name in ("children_left", "children_right", "feature", "threshold")
    )
    actions, one = model.classes_[tree.value[:, 0].argmax(axis=1)], constant(1, tree.n_features)

    def leaves(node, path):
        if not 0 < lefts[node] < nodes:
            return [Rule(path, {actions[node]: one})]
        sides = ("<=", lefts[node]), (">", rights[node])
        below = [
            rule
            for side, child in sides
            for rule in leaves(child, [*path, (features[node], side, cuts[node])])
        ]
        alike = len({action for rule in below for action in rule.terms}) == 1
        return [Rule(path, below[0].terms)] if alike else below

    rules = leaves(0, [])
    # Each action counts once, since its leaves make one rule.
    return definition_7(rules) - len(rules) + len({action for r in rules for action in r.terms})

"""Rules as an ONNX model, in standard operators alone."""

import json
from typing import Any

import numpy as np

from orcaid_jax.core.files import optional_import
from orcaid_jax.core.heads import NO_ACTION, Choice, Continuous
from orcaid_jax.core.spec import Spec
from orcaid_jax.rules.ruleset import RuleSet

_GRAPH = """
<ir_version: 7, opset_import: ["": 13], producer_name: "orcaid_jax">
rules (float[batch, {features}] obs) => ({action_type} action, int64[batch] rule) {{
    totals = MatMul(obs, weights)
    holds = LessOrEqual(totals, thresholds)
    signs = Where(holds, one, minus_one)
    agreement = MatMul(signs, clauses)
    met = GreaterOrEqual(agreement, lengths)
    met_as_numbers = Cast<to = 1>(met)
    first_met = ArgMax<axis = 1, keepdims = 0>(met_as_numbers)
    fired = Gather(rule_of_clause, first_met)

    sizes = Abs(obs)
    bounded = Less(sizes, infinity)
    bounded_as_numbers = Cast<to = 1>(bounded)
    all_bounded = ReduceMin<axes = [1], keepdims = 0>(bounded_as_numbers)
    finite = Cast<to = 7>(all_bounded)
    valid_rule = Mul(fired, finite)

    own_gains = Gather(gains, valid_rule)
    own_offsets = Gather(offsets, valid_rule)
    column = Unsqueeze(obs, last_axis)
    products = MatMul(own_gains, column)
    sums = Squeeze(products, last_axis)
    values = Add(sums, own_offsets)
    {acting}
}}
"""
# A NaN fails every comparison, so it passes the clip as it is, whatever a runtime's Clip would do.
_CLIPPING = """
    below = Less(values, low)
    raised = Where(below, low, values)
    above = Greater(raised, high)
    action = Where(above, high, raised)
    rule = Identity(valid_rule)
"""
_CHOOSING = """
    flags = Gather<axis = 1>(obs, flag_places)
    legal = Greater(flags, least_flag)
    scores = Where(legal, values, minus_infinity)
    best = ArgMax<axis = 1, keepdims = 0>(scores)
    legal_as_numbers = Cast<to = 1>(legal)
    any_legal = ReduceMax<axes = [1], keepdims = 0>(legal_as_numbers)
    possible = Cast<to = 7>(any_legal)
    rule = Mul(valid_rule, possible)
    acts = Cast<to = 9>(rule)
    action = Where(acts, best, no_action)
"""
_INDICES = {"rule_of_clause", "last_axis", "flag_places", "no_action"}


def as_onnx(rules: RuleSet) -> bytes:
    onnx, spec = optional_import("onnx", "onnx"), rules.spec
    action_type, acting, own = spec.head.pick({Continuous: _clipping, Choice: _choosing})(spec)
    graph = _GRAPH.format(features=len(spec.features), action_type=action_type, acting=acting)
    constants = _constants(rules) | own
    model = onnx.parser.parse_model(graph)
    for name in sorted(constants, key=_INDICES.__contains__):
        array = np.asarray(constants[name], np.int64 if name in _INDICES else np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    model.doc_string = str(rules)
    names = {"features": spec.feature_names, "actions": spec.action_names}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in names.items()})
    return model.SerializeToString()


def _clipping(spec: Spec) -> tuple[str, str, dict[str, Any]]:
    low, high = spec.action_bounds
    return f"float[batch, {len(spec.actions)}]", _CLIPPING, {"low": low, "high": high}


def _choosing(spec: Spec) -> tuple[str, str, dict[str, Any]]:
    # Without a mask, any feature serves as the flag, since all finite values pass.
    places = spec.observed + np.arange(len(spec.actions))
    least, places = (0.5, places) if spec.masked else (-np.inf, 0 * places)
    constants = {"least_flag": least, "minus_infinity": -np.inf, "flag_places": places}
    return "int64[batch]", _CHOOSING, constants | {"no_action": NO_ACTION}


def _constants(rules: RuleSet) -> dict[str, Any]:
    """Rule 0 gives NaN, and owns a last clause that always holds.

    One more condition, which no clause uses, keeps the arrays of a lone rule from being empty.
    """
    order = np.argsort(rules.rule_of_clause, kind="stable")
    clauses = np.pad(rules.clauses[order], (0, 1))
    return {
        "weights": np.pad(rules.weights, ((0, 1), (0, 0))).T,
        "thresholds": np.append(rules.thresholds, 0),
        "clauses": clauses.T,
        "lengths": np.count_nonzero(clauses, axis=1),
        "gains": np.pad(rules.gains, ((1, 0), (0, 0), (0, 0))),
        "offsets": np.pad(rules.offsets, ((1, 0), (0, 0)), constant_values=np.nan),
        "one": 1,
        "minus_one": -1,
        "infinity": np.inf,
        "rule_of_clause": np.append(rules.rule_of_clause[order] + 1, 0),
        "last_axis": [2],
    }

"""ORCAID's Algorithm 1 from the kernels, on a teacher with three linear pieces."""

import jax
import numpy as np

import orcaid_jax as ox


def build_node(key, obs, actions, inside, depth=0, max_depth=3, min_samples=40, max_mse=1e-2):
    """BuildNode. A mask picks the node's rows, so that all nodes share one compiled program."""
    gains, offsets = ox.kernels.fit_leaf(obs, actions, weights=inside, tolerance=0.005)
    leaf = {"gains": gains, "offsets": offsets}
    mse = np.mean((obs @ gains.T + offsets - actions)[inside] ** 2)
    if depth >= max_depth or inside.sum() < min_samples or mse < max_mse:
        return leaf
    key, left_key, right_key = jax.random.split(key, 3)
    # FindSplit: `propose_planes`, scored by `split_loss`, and then differential evolution.
    normal, threshold = ox.kernels.find_split(
        key, obs, actions, weights=inside, min_samples=min_samples, proposals=200, generations=30
    )
    if not normal.any():  # no split helps
        return leaf
    left = np.asarray(obs @ normal <= threshold)
    limits = depth + 1, max_depth, min_samples, max_mse
    return {
        "normal": normal,
        "threshold": threshold,
        "left": build_node(left_key, obs, actions, inside & left, *limits),
        "right": build_node(right_key, obs, actions, inside & ~left, *limits),
    }


def predict(node, obs):
    if "gains" in node:
        return obs @ node["gains"].T + node["offsets"]
    left = obs @ node["normal"] <= node["threshold"]
    return np.where(left[:, None], predict(node["left"], obs), predict(node["right"], obs))


def count_leaves(node):
    return 1 if "gains" in node else count_leaves(node["left"]) + count_leaves(node["right"])


def teacher(obs):
    x, y, z = obs.T
    near_side = np.where(y - z <= -0.3, 2 * x + 3, y + 2)
    return np.where(x + 0.5 * y <= 0.2, near_side, 0.5 * z - 2)[:, None]


obs, fresh = np.random.default_rng(0).uniform(-1, 1, (2, 3000, 3))
tree = build_node(jax.random.key(0), obs, teacher(obs), np.ones(len(obs), bool))
right = np.abs(predict(tree, fresh) - teacher(fresh)) < 0.1
loss = ox.kernels.split_loss(tree["normal"], tree["threshold"], obs, teacher(obs))
print(f"{count_leaves(tree)} leaves, {right.mean():.1%} of fresh actions right")
print(f"the root's split loss is {loss:.3f}")

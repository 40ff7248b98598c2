"""Baselines from scikit-learn, with the same DAgger as any other student."""

import jax
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import orcaid_jax as ox

env, teacher = ox.envs.make("gymnax:Pendulum-v1"), ox.teachers.load("pendulum")
method = ox.Dagger(rounds=4, samples=12_000)
estimators = {
    "linear": make_pipeline(StandardScaler(), Ridge()),
    "CART": DecisionTreeRegressor(max_leaf_nodes=200),
}

reports = {}
for name, estimator in estimators.items():
    run = ox.distill(jax.random.key(0), env, teacher, ox.Sklearn(estimator), method)
    reports[name] = ox.evaluate(jax.random.key(1), env, run.policy, teacher=teacher)
    print(f"{name}, of size {run.policy.size}", reports[name], sep="\n")

print("CART's feature importances:", run.policy.estimator.feature_importances_.round(2))

"""The command that fits rules to a log."""

import argparse
import sys

import jax

import orcaid_jax as ox
from orcaid_jax.cli import inputs
from orcaid_jax.cli.commands import chosen_student, publish, readable


def add_arguments(fit: argparse.ArgumentParser) -> None:
    fit.add_argument("log", help="a CSV, .xlsx, .parquet or .npz file with one row for each step")
    inputs.add_names(fit, "--actions", "the columns that are actions")
    inputs.add_names(fit, "--exclude", "columns that are no features, such as a note")
    inputs.add_names(fit, "--include", "columns to use although they look like a clock or a leak")
    inputs.add_names(fit, "--feature-names", "in place of the log's own")
    inputs.add_names(fit, "--action-names", "in place of the log's own")
    fit.add_argument(
        "--discrete",
        action="store_true",
        help="the action is one choice: a column of indices or words, or a score for each action",
    )
    fit.add_argument(
        "--action-bounds",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="to clip all actions to; by default, where the log's actions saturate",
    )


def fit(options: argparse.Namespace) -> None:
    """Fit rules to a log, with no teacher or simulator, and report the error on held-out rows."""
    student = chosen_student(ox.ObliqueTree(), options)
    print("fitting; the first time for each shape of log also compiles", file=sys.stderr)
    model = ox.fit(
        jax.random.key(options.seed),
        options.log,
        options.actions,
        student,
        feature_names=options.feature_names,
        action_names=options.action_names,
        action_bounds=options.action_bounds,
        exclude=options.exclude or (),
        include=options.include or (),
        discrete=options.discrete,
    )
    publish(readable(model, student), options.out)
    print(model.report, flush=True)

"""The command, run as a user runs it."""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import orcaid_jax as ox

RULES = str(Path(__file__).parent / "fixtures" / "rules_v1.json")
PENDULUM = ["--env", "gymnax:Pendulum-v1"]
TAUGHT = ["--teacher", "pendulum", "--out", "r.json"]


@pytest.fixture
def orcaid(tmp_path):
    def run(*arguments, start=subprocess.run):
        command = [Path(sys.executable).with_name("orcaid"), *arguments]
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return start(command, cwd=tmp_path, env=variables, **streams)

    return run


@pytest.mark.slow
def test_the_demo_prints_rules_that_work(orcaid, tmp_path):
    demo = orcaid("demo", "--out", "rules.json")
    assert demo.returncode == 0, demo.stderr
    rules = ox.load(tmp_path / "rules.json")
    assert demo.stdout.startswith(str(rules))
    assert all(word in demo.stdout for word in ("size", "teacher's return", "fidelity"))
    assert "distilling" in demo.stderr
    assert any((tmp_path / "cache").iterdir())
    assert demo.stdout.startswith(orcaid("show", "rules.json").stdout)

    # In another simulator than the one that the rules were made in.
    env = ["--env", "gymnasium:Pendulum-v1"]
    result = orcaid("evaluate", "rules.json", *env, "--teacher", "pendulum", "--json")
    figures = json.loads(result.stdout)
    assert (figures["size"], figures["episodes"]) == (rules.size, 100)
    assert figures["return_ratio"] > 0.9
    assert figures["error_on_teacher_states"] < 0.05

    tuning = ["--teacher", "pendulum", "--generations", "20", "--out", "tuned.json"]
    result = orcaid("finetune", "rules.json", *PENDULUM, *tuning)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(ox.load(tmp_path / "tuned.json")))
    assert result.stdout.count("fidelity") == 2

    assert orcaid("export", "rules.json", "policy.py").returncode == 0
    exported = runpy.run_path(str(tmp_path / "policy.py"))["act"]
    np.testing.assert_allclose(exported([1, 0.02, 0]), rules(np.array([1, 0.02, 0])), atol=1e-5)


@pytest.mark.slow
def test_the_papers_recipe_in_gymnasium_within_a_size(orcaid, tmp_path):
    task = ["--env", "gymnasium:MountainCarContinuous-v0", "--teacher", "mountain_car"]
    limits = ["--max-size", "1", "--max-depth", "1", "--episodes", "4", "--plot", "curve.svg"]
    result = orcaid("distill", *task, "--method", "paper", *limits, "--out", "rules.json")
    assert result.returncode == 0, result.stderr
    assert ox.load(tmp_path / "rules.json").size <= 1
    assert all(hint in result.stderr for hint in ("fall well short", "--max-size 2", "orcaid,"))
    assert "<svg" in (tmp_path / "curve.svg").read_text()


@pytest.mark.slow
def test_a_team_is_distilled_and_its_wins_are_reported(orcaid):
    task = ["--env", "smax:2s_vs_1sc", "--teacher", "smax-2s_vs_1sc", "--episodes", "50"]
    result = orcaid("distill", *task, "--method", "viper", "--student", "svm", "--out", "svm.json")
    assert result.stdout.startswith("A linear support vector machine"), result.stderr
    figures = json.loads(orcaid("evaluate", "svm.json", *task, "--json").stdout)
    assert 0 <= figures["win_rate"] <= 1 and figures["teacher_win_rate"] > 0.8
    assert f"consistency       {figures['consistency']:.1%}" in result.stdout
    assert figures["consistency"] > 0.5
    assert "has no rules" in orcaid("export", "svm.json", "policy.c").stderr


@pytest.mark.slow
def test_a_spreadsheets_log_becomes_rules(orcaid, tmp_path):
    rows = (f"9:{i};{i % 7},5;{3 * (i % 7)},5\n" for i in range(50))
    (tmp_path / "log.csv").write_text("Night shift;;\nTime;level;Valve\n" + "".join(rows))
    options = ["--actions", "valve", "--exclude", "time", "--max-depth", "0"]
    result = orcaid("fit", "log.csv", *options, "--out", "rules.json")
    assert "Valve = 3 * level - 1\n" in result.stdout, result.stderr
    assert "held-out error    Valve: root mean square 0," in result.stdout
    assert ox.load(tmp_path / "rules.json").spec.feature_names == ("level",)


def test_the_users_own_task_is_found_in_the_current_folder(orcaid, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\n"
        "def make(name, horizon, loud):\n"
        "    assert loud is False\n"
        "    return gymnasium.make(name, max_episode_steps=horizon)\n"
    )
    arguments = ["--env-arg=name=Pendulum-v1", "--env-arg=horizon=1", "--env-arg=loud=False"]
    rules = RULES.replace("rules_v1", "pendulum")
    result = orcaid("evaluate", rules, "--env", "mine:make", *arguments, "--json")
    assert -17 < json.loads(result.stdout)["return"] < 0


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_rules_and_ctrl_c_keeps_the_best(orcaid, tmp_path):
    command = [
        "distill",
        *PENDULUM,
        "--teacher",
        "pendulum",
        "--max-size",
        "30",
        "--max-depth",
        "2",
    ]
    unbroken = orcaid(*command, "--out", "unbroken.json")
    (tmp_path / "r.json").write_text("an earlier result")

    def stop(after, how):
        with orcaid(*command, "--out", "r.json", start=subprocess.Popen) as process:
            lines = (line for line in process.stderr if "distilling" in line)
            rounds = (int(re.search(r"round (\d+)", line)[1]) for line in lines)
            first = next(rounds)
            next(number for number in rounds if number >= after)
            process.send_signal(how)
            process.communicate()
        return first, process.returncode

    assert stop(5, signal.SIGKILL) == (1, -signal.SIGKILL)
    first, status = stop(12, signal.SIGINT)
    assert first >= 5 and status == 130
    assert ox.load(tmp_path / "r-interrupted-1.json").size <= 30
    assert (tmp_path / "r.json").read_text() == "an earlier result"

    assert orcaid(*command, "--out", "r.json").stdout == unbroken.stdout
    assert (tmp_path / "r.json").read_bytes() == (tmp_path / "unbroken.json").read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.slow
def test_verify_exits_by_what_it_found(orcaid, tmp_path):
    proved = orcaid("verify", RULES, "--given", "position <= 0", "--state=0,0,0")
    assert proved.returncode == 0, proved.stderr
    assert "no dead rule, gap or overlap" in proved.stdout
    assert (
        "largest jump      force: " in proved.stdout
        and "radius            0.192308" in proved.stdout
    )

    refuted = orcaid("verify", RULES, "--require", "force <= 1", "--require", "force <= 0.9")
    assert refuted.returncode == 3
    assert "force <= 1        proved" in refuted.stdout and "violated: force = 1" in refuted.stdout
    assert orcaid("verify", RULES, "--timeout", "0").returncode == 4
    (tmp_path / "edited.json").write_text(Path(RULES).read_text().replace(', ["not c2"]', ""))
    edited = orcaid("verify", "edited.json")
    assert edited.returncode == 3 and "violated: no rule fires at" in edited.stdout


@pytest.mark.slow
def test_an_improved_policy_is_saved_and_evaluated(orcaid, tmp_path):
    rules, task = RULES.replace("rules_v1", "pendulum"), [*PENDULUM, "--teacher", "weak.npz"]
    # A teacher that never pushes.
    layers = {"w0": [[0], [0], [1]], "b0": [0], "w1": [[0]], "b1": [0], "low": [-2], "high": [2]}
    scaling = {"obs_mean": np.zeros(3), "obs_std": np.ones(3), "obs_clip": np.inf}
    np.savez(tmp_path / "weak.npz", **layers, **scaling, activation="relu", output="clip")
    mirror = ["--which", "1,2,3,4,5,6", "--axes", "sin_theta,theta_dot", "--actions", "torque"]
    found = orcaid("improve", rules, *task, *mirror, "--episodes", "16", "--out", "better.json")
    assert "Where no rule fires, the teacher acts." in found.stdout, found.stderr
    figures = json.loads(orcaid("evaluate", "better.json", *task, "--json").stdout)
    assert figures["return"] > -300 > figures["teacher_return"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "missing.json"], "missing.json: No such file"),
        (["evaluate", RULES, *PENDULUM], "3 features and give 2 actions"),
        (["export", RULES, RULES], "would destroy"),
        (["explore", RULES, "--serve"], "needs an --env"),
        (["verify", RULES, "--require", "power <= 1"], "nothing here is named 'power'"),
        (["fit", "log.csv", "--actions", "u", "--out", "log.csv"], "would destroy"),
        (["finetune", RULES, *PENDULUM, "--out", RULES], "would destroy"),
        (["distill", *PENDULUM, "--teacher", "x", "--out", "r.json", "--plot", "c.gif"], "suffix"),
        (["distill", *PENDULUM, "--teacher", "pendulum", "--out", "no/r.json"], "no folder"),
        (["distill", *PENDULUM, "--teacher", "mountain_car", "--out", "r.json"], "2 features"),
        (["distill", *PENDULUM, *TAUGHT, "--method", "viper"], "use DAgger or FIPE"),
        (["distill", *PENDULUM, *TAUGHT, "--student", "knn", "--max-size", "9"], "for trees"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(orcaid, arguments, cause, tmp_path):
    result = orcaid(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "r.json").exists()

"""`explain`, the notebook's tables, and the explorer in headless Chromium."""

import contextlib
import http.client
import os
import shutil
import signal
import subprocess
import sys
from ctypes.util import find_library
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import gymnasium
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import FIXTURES, act, dense_rules, line, written

import orcaid_jax as ox
from orcaid_jax.core.spec import Spec, variables

HOSTILE = "</script><b>"
LARGE = dense_rules(0, 6, 17, 6)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    yield page
    page.close()
    assert not faults


@pytest.fixture
def opened(page, tmp_path):
    def open_(rules, **options):
        ox.explore(rules, tmp_path / "page.html", **options)
        page.context.set_offline(True)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    return open_


def test_explain_gives_the_rule_and_each_features_nearest_change():
    facts = ox.load(FIXTURES / "rules_v1.json").explain([1, 0.5, 0])
    assert (facts.rule, [(c.name, c.holds) for c in facts.conditions]) == (
        1,
        [("c1", False), ("c2", True)],
    )
    assert facts.conditions[0].margin == pytest.approx(-0.6)
    down, up = zip(*facts.moves.values(), strict=True)
    assert down == (pytest.approx((-0.6, 2)), None, None)
    assert up == (None, pytest.approx((2, 2)), (1, 2))
    assert "-0.6 to rule 2" in str(facts)


def test_a_move_is_the_first_change_along_its_feature():
    for state in np.random.default_rng(0).normal(size=(3, 17)):
        facts = LARGE.explain(state)
        for axis, moves in zip(np.eye(17), facts.moves.values(), strict=True):
            for way, move in zip((-1, 1), moves, strict=True):
                shares = np.append(np.linspace(0, 0.999, 20), 1.001)[:, None]
                path = state + shares * axis * (move.by if move else way * 1e3)
                sides = np.where(
                    path @ np.asarray(LARGE.weights).T <= np.asarray(LARGE.thresholds), 1, -1
                )
                met = np.all(sides[:, None] * np.asarray(LARGE.clauses) >= 0, axis=2)
                *before, after = np.asarray(LARGE.rule_of_clause)[met.argmax(axis=1)] + 1
                assert set(before) == {facts.rule} and (after != facts.rule) == bool(move)


@pytest.mark.parametrize("name", ["large", "rules_v1", "rules_v2", "rules_v3"])
def test_the_page_acts_as_the_library_does_on_1000_states(opened, name):
    rules = LARGE if name == "large" else ox.load(FIXTURES / f"{name}.json")
    states = np.float32(np.random.default_rng(0).normal(size=(1000, len(rules.spec.features))))
    states = np.where([v.binary for v in rules.spec.features], states > -0.5, states)
    page = opened(rules)
    shown = page.evaluate("states => states.map(s => decide(s).action)", states.tolist())
    nothing = -1 if rules.spec.discrete else [np.nan] * len(rules.spec.actions)
    shown = [nothing if action is None else action for action in shown]
    np.testing.assert_allclose(shown, act(rules, states), atol=2e-6)

    for state in states[:5]:
        own = [m for pair in rules.explain(state).moves.values() for m in pair]
        its = page.evaluate("s => moves(s).flat()", state.tolist())
        assert [m and (m["by"], m["rule"]) for m in its] == [
            m and pytest.approx(m, rel=1e-3) for m in own
        ]


def test_names_stay_text_in_the_page_and_in_a_notebook(opened, page, tmp_path):
    names = [HOSTILE, "<!--<script>", "$data $x$"]
    action = "<img src=x onerror=alert(1)>"
    cases = [([[when]], {action: line(**{names[1]: 2})}) for when in ("c", "not c")]
    rules = written(tmp_path / "r.json", names, {"c": ({HOSTILE: 1}, 0)}, cases, [action])
    page.set_content(rules._repr_html_())
    assert HOSTILE in page.inner_text("body") and not page.locator("b, img, script").count()
    page.set_content(ox.explore(rules)._repr_html_())
    expect(page.frame_locator("iframe").locator("#sliders label")).to_have_text(names)

    expect(opened(rules).locator("#sliders label")).to_have_text(names)
    expect(page.locator("#conditions")).to_contain_text(HOSTILE)
    expect(page.locator("#now")).to_contain_text(action)
    assert page.locator("img").count() == 1 and page.locator("script").count() == 2


def test_sliders_boxes_and_the_map_work_by_keyboard_and_by_pointer(opened):
    rules = ox.load(FIXTURES / "pendulum.json")
    page = opened(rules)

    def check():
        state = [float(box.input_value()) for box in page.locator("#sliders [type=number]").all()]
        facts = rules.explain(state)
        expect(page.locator("#now")).to_have_text(
            f"Rule {facts.rule}: torque = {facts.action[0]:.4g}"
        )
        expect(page.locator("#formulas")).to_have_text(f"then {facts.formulas[0]}")
        return state, facts.rule

    page.keyboard.press("Tab")
    page.keyboard.press("End")
    assert check()[0] == [1, 0, 0]
    page.get_by_label("theta_dot, exact value").fill("-12.5")
    _, rule = check()
    page.locator("#map").press("ArrowUp")
    assert check()[0] == [1, 0.04, -12.5]
    page.locator("#map").click(
        position={"x": page.locator("#map").bounding_box()["width"] - 9, "y": 9}
    )
    moved, other = check()
    assert moved[2] > 7 and moved[1] > 0.9 and other != rule


def test_the_map_is_coloured_by_the_rule_at_each_point(opened):
    page = opened(ox.load(FIXTURES / "rules_v1.json"))
    page.wait_for_function("byId('map-note').textContent")
    colours = page.evaluate(
        """() => [0.2, 0.95].map(share => {
            const map = byId("map"), pen = map.getContext("2d");
            const f = byId("across").selectedIndex, { low, high } = data.features[f];
            const state = view.state.with(f, low + share * (high - low));
            const drawn = pen.getImageData(52 + share * (map.width - 52), 138, 1, 1).data;
            pen.fillStyle = ruleColour(decide(state).rule);
            return [pen.fillStyle, "#" + [...drawn.slice(0, 3)].map(c => c.toString(16)).join("")];
        })"""
    )
    assert colours[0][0] == colours[0][1] != colours[1][0] == colours[1][1]


def test_an_episode_shows_the_teachers_action_beside_the_rules(opened):
    rules, teacher = ox.load(FIXTURES / "pendulum.json"), ox.teachers.load("pendulum")
    page = opened(rules, env="gymnax:Pendulum-v1", teacher=teacher, episodes=1)
    page.select_option("#episode", index=1)
    page.fill("#step", "17")
    state = np.float32(page.evaluate("view.state"))
    cells = [float(text) for text in page.locator("#actions td").all_inner_texts()]
    assert cells == pytest.approx([rules(state).item(), teacher(state).item()], rel=1e-3)
    assert np.hypot(*state[:2]) == pytest.approx(1)
    page.click("#play")
    expect(page.locator("#step-text")).not_to_have_text("Step 18 of 200")


def test_64_rules_and_17_features_fit_a_narrow_screen(opened, page):
    page.set_viewport_size({"width": 340, "height": 640})
    opened(LARGE).click("summary")
    assert len(LARGE) == page.locator("#all h3").count() == 64
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    last = page.get_by_label("x16", exact=True)
    last.press("ArrowRight")
    assert last.bounding_box()["width"] > 250
    expect(page.locator("#now")).to_be_in_viewport()


@contextlib.contextmanager
def served(rules, env):
    command = [Path(sys.executable).with_name("orcaid"), "explore", rules, "--env", env]
    options = ["--serve", "--episodes", "1", "--horizon", "3"]
    variables = {"MUJOCO_GL": "osmesa"} | dict(os.environ)
    with subprocess.Popen(
        [*command, *options], stdout=subprocess.PIPE, text=True, env=variables
    ) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not find_library("OSMesa"), reason="MuJoCo cannot draw without a display")
def test_served_sliders_set_qpos_and_qvel_and_the_picture_follows(page, tmp_path):
    spec = Spec(variables("feature", 11), variables("action", 3, bounds=(-1, 1)))
    ox.save(replace(dense_rules(0, 1, 11, 3), spec=spec), tmp_path / "r.json")
    with served(tmp_path / "r.json", "gymnasium:Hopper-v5") as address:
        assert address.startswith("http://127.0.0.1:")
        page.goto(address)
        expect(page.locator("#picture-note")).to_have_text("These sliders set the state.")
        before = page.get_attribute("#picture", "src")
        page.get_by_label("qpos[3] thigh_joint, exact value").fill("-1.25")
        page.get_by_label("qvel[0] rootx, exact value").fill("25")
        expect(page.get_by_label("x5, exact value")).to_have_value("10")  # Hopper clips speeds
        expect(page.get_by_label("x2, exact value")).to_have_value("-1.25")
        assert page.get_attribute("#picture", "src") != before
        assert page.evaluate("byId('picture').naturalWidth") == 480

        def status(body, **headers):
            with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc)) as link:
                link.request("POST", "/state", body, headers)
                return link.getresponse().status

        state = str([1] * 12)
        assert [status(state), status("[1]"), status("[NaN]"), status("{")] == [200, 400, 400, 400]
        assert status(state, Host="elsewhere.invalid") == status(state, Origin="null") == 403


def test_classic_tasks_can_have_their_state_set_and_others_are_refused():
    from orcaid_jax.envs.set_state import StateSetter

    setter = StateSetter(ox.envs.make(gymnasium.make("Pendulum-v1")))
    assert [control.name for control in setter.controls] == ["theta", "theta_dot"]
    np.testing.assert_allclose(setter.observe([np.pi / 2, 3]), [0, 1, 3], atol=1e-6)
    for name, cause in ("gymnax:Pendulum-v1", "Gymnasium's"), ("gymnasium:Taxi-v4", "no mask"):
        with pytest.raises(ox.OrcaidError, match=cause):
            StateSetter(ox.envs.make(name))

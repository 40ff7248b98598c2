"""The judge, against a mock endpoint on the loopback interface."""

import contextlib
import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import FIXTURES

import orcaid_jax as ox
from orcaid_jax.cli import main
from orcaid_jax.explain.judging.answers import keep, kept
from orcaid_jax.explain.judging.rubric import CRITERIA

SECRET = "key/of/the/test"
SMALL, LARGE = FIXTURES / "rules_v1.json", FIXTURES / "pendulum.json"


def reply(a, b):
    marks = {name: {"reason": "because", "A": a, "B": b} for name in CRITERIA}
    return json.dumps(marks | {"verdict": {"reason": "so", "winner": "A" if a > b else "B"}})


def fair(prompt):
    """It likes the small rules, wherever they stand."""
    return reply(5, 2) if prompt.index("contact") < prompt.index("theta_dot") else reply(1, 4)


class Mock(BaseHTTPRequestHandler):
    """Plays its server's script: a text is a completion, and a pair is a status and a body."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(
            request
            | {"headers": {k.lower(): v for k, v in self.headers.items()}, "path": self.path}
        )
        answer = self.server.script.pop(0) if self.server.script else fair
        answer = answer(request["messages"][0]["content"]) if callable(answer) else answer
        if not isinstance(answer, tuple):
            answer = 200, json.dumps({"choices": [{"message": {"content": answer}}]})
        self.send_response(answer[0])
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(answer[1].encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("ORCAID_JUDGE_KEY", SECRET)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Mock) as server:
        server.requests, server.script = [], []
        server.address = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def judge(endpoint, tmp_path):
    def run(*script, **options):
        endpoint.script += script
        usual = {
            "task": "Hold it.",
            "endpoint": endpoint.address,
            "models": "m",
            "answers": tmp_path / "a.json",
        }
        return ox.judge(ox.load(SMALL), ox.load(LARGE), **usual | options)

    return run


def test_both_orders_are_asked_and_scores_go_to_the_right_surrogate(judge, endpoint):
    figures = judge(models=["m", "n"]).as_dict()
    assert (figures["model_judged_by"], figures["answers"]) == (["m", "n"], 4)
    assert len(figures["criteria"]) == 15
    assert figures["criteria"]["bias"] == {
        "first": {"mean": 4.5, "std": pytest.approx(3**-0.5)},
        "second": {"mean": 1.5, "std": pytest.approx(3**-0.5)},
    }
    assert (figures["win_rate"]["first"], figures["same_in_both_orders"]) == (1, 1)
    request = endpoint.requests[0]
    assert request["path"] == "/v1/chat/completions"
    assert request["headers"]["authorization"] == f"Bearer {SECRET}"
    prompt = request["messages"][0]["content"]
    assert str(ox.load(SMALL)) in prompt
    assert not any(word in prompt.lower() for word in ("orcaid", "oblique", ".json", "tree"))


def test_a_judge_that_likes_a_place_favours_neither(judge):
    figures = judge(reply(5, 1), reply(5, 1)).as_dict()
    assert (figures["win_rate"]["first"], figures["same_in_both_orders"]) == (0.5, 0)
    assert figures["overall"]["first"] == figures["overall"]["second"]


@pytest.mark.parametrize(
    "trouble",
    [
        (429, '{"error": {"message": "slow down"}}'),
        (503, "busy"),
        (400, '{"error": {"message": "response_format is not supported"}}'),
        (200, "<html>"),
        (200, '{"choices": []}'),
        None,
        "I prefer A.",
        reply(6, 1),
        reply(True, 1),
        reply(5, 1)[:-40],
        reply(5, 1).replace("smoothness", "grace"),
    ],
    ids=lambda trouble: str(trouble)[:20],
)
def test_rate_limits_and_malformed_replies_are_asked_again(judge, endpoint, trouble):
    judgement = judge(trouble)
    assert len(endpoint.requests) == 3 and not judgement.failures
    assert judgement.as_dict()["overall"]["first"]["mean"] == 4.5


@pytest.mark.parametrize(
    ("status", "body", "option"),
    [
        (400, '{"error": {"message": "Unsupported value", "param": "temperature"}}', "temperature"),
        (400, '{"error": "JSON schema is not supported"}', "response_format"),
        (400, '{"error": "Bad Request", "message": "Temperature is fixed"}', "temperature"),
        (422, '{"detail": [{"loc": ["body", "response_format"]}]}', "response_format"),
        (400, "unknown field response_format", "response_format"),
    ],
)
def test_an_option_that_is_refused_in_any_form_is_left_out(judge, endpoint, status, body, option):
    assert not judge((status, body)).failures
    sent = [{"temperature", "response_format"} - set(request) for request in endpoint.requests]
    assert sent == [set(), {option}, {option}]


@pytest.mark.parametrize("form", ['{"detail": "%s"}', '{"error": "%s"}', "<p>\n%s</p>"])
def test_a_failure_gives_the_endpoints_reason(judge, form):
    with pytest.raises(ox.OrcaidError, match=r"status 403: .*no quota for \[key\]"):
        judge((403, form % f"no quota for {SECRET}"))


def test_a_reply_may_follow_thoughts_and_stand_in_a_fence(judge, endpoint):
    judge(lambda prompt: f"<think>{{hm}}</think>Here:\n```json\n{fair(prompt)}\n```")
    assert len(endpoint.requests) == 2


def test_scores_may_be_quoted_and_no_echo_of_the_key_is_kept(judge, endpoint, tmp_path):
    echo = (
        reply(5.0, 1).replace("because", SECRET.replace("/", "\\/")).replace('"B": 1', '"B": "1"')
    )
    assert judge(echo).scores[0, 0].tolist() == [5, 1] and len(endpoint.requests) == 2
    assert SECRET not in (tmp_path / "a.json").read_text()
    with pytest.raises(ox.OrcaidError, match=r"no chat completion.*no credit for \[key\]"):
        judge(
            *[(200, json.dumps({"error": f"no credit for {SECRET}"}))] * 6,
            endpoint=f"{endpoint.address}beta",
        )


def test_a_model_that_never_answers_is_reported_and_takes_its_other_order_along(judge):
    judgement = judge("no", "no", "no", models=["bad", "good"])
    assert judgement.as_dict()["model_judged_by"] == ["good"]
    assert "left out            bad gave no valid reply" in str(judgement)


def test_finished_answers_survive_a_failure_that_never_shows_the_key(judge, endpoint, tmp_path):
    with pytest.raises(ox.OrcaidError, match="run it again") as caught:
        judge(fair, (401, json.dumps({"error": {"message": f"wrong key {SECRET}"}})))
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert judge().as_dict()["answers"] == 2 and len(endpoint.requests) == 3
    assert SECRET not in (tmp_path / "a.json").read_text()
    judge(task="Another task.")
    judge()
    assert len(endpoint.requests) == 5


def test_another_services_credentials_are_not_sent(judge, endpoint, monkeypatch):
    monkeypatch.delenv("ORCAID_JUDGE_KEY")
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private\nauthorization: private")
    judge()
    assert "private" not in str(endpoint.requests)


def test_answers_of_version_1_open_whole(tmp_path):
    (answer,) = kept(FIXTURES / "answers_v1.json")
    keep(tmp_path / "a.json", answer)
    assert json.loads((tmp_path / "a.json").read_text()) == json.loads(
        (FIXTURES / "answers_v1.json").read_text()
    )


def test_a_file_of_something_else_is_not_overwritten(judge, endpoint, tmp_path):
    (tmp_path / "a.json").write_text(SMALL.read_text())
    with pytest.raises(ox.OrcaidError, match="not a file of answers"):
        judge()
    assert not endpoint.requests and (tmp_path / "a.json").read_text() == SMALL.read_text()


@pytest.mark.parametrize("address", ["", None, "127.0.0.1:1", "http://me:pw@127.0.0.1:1/v1"])
def test_there_is_no_default_endpoint(judge, address):
    with pytest.raises(ox.OrcaidError, match="the endpoint must be like"):
        judge(endpoint=address)


def test_the_command_takes_a_text_as_a_surrogate(endpoint, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("orcaid_jax.cli.running.compilation_cache", contextlib.nullcontext)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.md").write_text("Hold it.", "utf-8-sig")
    (tmp_path / "cart.txt").write_text("|--- theta_dot <= 0.5\n```")
    options = ["--task", "task.md", "--endpoint", endpoint.address, "--model", "m"]
    assert main(["judge", "cart.txt", str(SMALL), *options, "--out", "a.json"]) == 0
    shown = capsys.readouterr()
    assert (
        shown.out.startswith("Model-judged by m")
        and "win rate            0%            100%" in shown.out
    )
    assert SECRET not in shown.out + shown.err
    assert "````\n|--- theta_dot" in endpoint.requests[0]["messages"][0]["content"]

"""The explorer with a live simulator behind it, on this machine only (ORCAID appendix C)."""

import base64
import contextlib
import io
import json
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Annotated, Any

import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field, TypeAdapter

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import optional_import
from orcaid_jax.core.policy import PolicyFn
from orcaid_jax.core.settings import check_count
from orcaid_jax.evaluation.episodes import task_and_teacher
from orcaid_jax.explain.explorer import contents, render
from orcaid_jax.explain.recording import as_lists, record
from orcaid_jax.rules.simplify import RulesLike, simplify

_LOOPBACK = "127.0.0.1"
_MAX_BYTES = 2**17
_STATE = TypeAdapter(list[Annotated[float, Field(ge=-1e9, le=1e9)]])


def serve(
    rules: RulesLike,
    env: Any,
    teacher: PolicyFn | None = None,
    *,
    port: int = 0,
    episodes: int = 2,
    key: PRNGKeyArray | None = None,
    ready: Callable[[str], object] = print,
) -> None:
    """Serve the explorer on 127.0.0.1 until Ctrl-C, with sliders that set the simulator's state.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        env: A MuJoCo or classic control task of Gymnasium's, as `ox.envs.make` takes it.
        teacher: Its action is shown beside that of the rules.
        port: By default, any free one.
        episodes: As for `ox.explore`.
        key: As for `ox.explore`.
        ready: Called with the page's address.

    Example:
        >>> env, teacher = "gymnax:Pendulum-v1", ox.teachers.load("pendulum")
        >>> recipe = ox.ObliqueTree(max_depth=1, refine_steps=0), ox.Orcaid(rounds=2, steps=500)
        >>> run = ox.distill(jax.random.key(0), env, teacher, *recipe)
        >>> ox.serve(run, "gymnasium:Pendulum-v1", teacher)  # doctest: +SKIP
    """
    check_count("port", port, 0, 65_535)
    rules = simplify(rules)
    env, actor = task_and_teacher(env, rules, teacher)
    setter = optional_import("orcaid_jax.envs.set_state", "gymnasium").StateSetter(env)
    data = contents(rules, record(key, env, rules, teacher, episodes))
    page = render(data | {"controls": [control._asdict() for control in setter.controls]})

    def set_state(values: list[float]) -> dict[str, Any]:
        if len(values) != len(setter.controls):
            raise OrcaidError(f"the state has {len(setter.controls)} numbers, not {len(values)}")
        obs = setter.observe(values)
        answer = {"state": as_lists(obs), "picture": _data_url(setter.picture())}
        if actor is not None:
            scores = np.asarray(actor.values(obs))
            answer["teacher"] = env.spec.head.action(np, scores, obs).tolist()
        return answer

    set_state([control.value for control in setter.controls])  # a failure to draw must come first
    try:
        # One thread, since OpenGL draws only on that which it started on.
        server = HTTPServer((_LOOPBACK, port), _handler(page.html.encode(), set_state))
    except OSError as error:
        raise OrcaidError(f"cannot serve on port {port}: {error.strerror}") from error
    with server, contextlib.suppress(KeyboardInterrupt):
        ready(f"http://{_LOOPBACK}:{server.server_port}/")
        server.serve_forever()


def _handler(page: bytes, set_state: Callable[[list[float]], Any]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 1  # browsers open spare connections, which would otherwise hold the one thread

        def do_GET(self) -> None:
            status, kind, body = self._answer()
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            with contextlib.suppress(ConnectionError):  # the page was closed
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def _answer(self) -> tuple[HTTPStatus, str, bytes]:
            # Other sites must reach it neither from their pages nor by a name that they rebind.
            host = self.headers["Host"] or ""
            local = host.partition(":")[0] in (_LOOPBACK, "localhost")
            if not local or self.headers["Origin"] not in (None, f"http://{host}"):
                return HTTPStatus.FORBIDDEN, "text/plain", b"Forbidden"
            if (self.command, self.path) == ("GET", "/"):
                return HTTPStatus.OK, "text/html", page
            if (self.command, self.path) != ("POST", "/state"):
                return HTTPStatus.NOT_FOUND, "text/plain", b"Not found"
            try:
                length = int(self.headers["Content-Length"] or 0)
                values = _STATE.validate_json(self.rfile.read(min(max(length, 0), _MAX_BYTES)))
                answer = json.dumps(set_state(values), allow_nan=False)
            except ValueError as error:
                return HTTPStatus.BAD_REQUEST, "text/plain", str(error).encode()
            return HTTPStatus.OK, "application/json", answer.encode()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler


def _data_url(picture: np.ndarray) -> str:
    from matplotlib.image import imsave  # slow to import

    imsave(file := io.BytesIO(), picture, format="jpeg")
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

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
from orcaid_jax.envs import make
from orcaid_jax.explain.explorer import contents, render
from orcaid_jax.explain.recording import record
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.simplify import RulesLike, simplify
from orcaid_jax.teachers.wrapping import wrap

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
    env, actor = wrap(make(env), teacher, players=[rules])
    setter = optional_import("orcaid_jax.envs.set_state", "gymnasium").StateSetter(env)
    data = contents(rules, record(key, env, rules, teacher, episodes))
    page = render(data | {"controls": [control._asdict() for control in setter.controls]})

    def pose(values: list[float]) -> dict[str, Any]:
        if len(values) != len(setter.controls):
            raise OrcaidError(f"the state has {len(setter.controls)} numbers, not {len(values)}")
        obs = setter.observe(values)
        answer = {"state": as_printed(obs).tolist(), "picture": _data_url(setter.picture())}
        if actor is not None:
            answer["teacher"] = env.spec.head.action(
                np, np.asarray(actor.values(obs)), obs
            ).tolist()
        return answer

    pose([control.value for control in setter.controls])  # so that a failure to draw comes first
    try:
        # One thread, since OpenGL draws only on that which it started on.
        server = HTTPServer((_LOOPBACK, port), _handler(page.html.encode(), pose))
    except OSError as error:
        raise OrcaidError(f"cannot serve on port {port}: {error.strerror}") from error
    with server, contextlib.suppress(KeyboardInterrupt):
        ready(f"http://{_LOOPBACK}:{server.server_port}/")
        server.serve_forever()


def _handler(page: bytes, pose: Callable[[list[float]], Any]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 1  # browsers open spare connections, which would otherwise hold the one thread

        def do_GET(self) -> None:
            if self._allowed("/"):
                self._reply(HTTPStatus.OK, "text/html", page)

        def do_POST(self) -> None:
            if not self._allowed("/state"):
                return
            try:
                length = int(self.headers["Content-Length"] or 0)
                values = _STATE.validate_json(self.rfile.read(min(max(length, 0), _MAX_BYTES)))
                answer = json.dumps(pose(values), allow_nan=False)
            except ValueError as error:
                self._reply(HTTPStatus.BAD_REQUEST, "text/plain", str(error).encode())
            else:
                self._reply(HTTPStatus.OK, "application/json", answer.encode())

        def _allowed(self, path: str) -> bool:
            """Other sites must reach it neither from their pages nor by a name that they rebind."""
            host = self.headers["Host"] or ""
            local = host.partition(":")[0] in (_LOOPBACK, "localhost")
            if not local or self.headers["Origin"] not in (None, f"http://{host}"):
                self.send_error(HTTPStatus.FORBIDDEN)
            elif self.path != path:
                self.send_error(HTTPStatus.NOT_FOUND)
            else:
                return True
            return False

        def _reply(self, status: HTTPStatus, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            with contextlib.suppress(ConnectionError):  # the page was closed
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler


def _data_url(picture: np.ndarray) -> str:
    from matplotlib.image import imsave  # slow to import

    imsave(file := io.BytesIO(), picture, format="jpeg")
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

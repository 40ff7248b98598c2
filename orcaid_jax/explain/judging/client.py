"""Asking an OpenAI-compatible endpoint until it gives a valid reply."""

import json
import os
import re
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import optional_import
from orcaid_jax.explain.judging.rubric import Reply

# Not OPENAI_API_KEY, which would then go to whatever endpoint is named.
KEY = "ORCAID_JUDGE_KEY"
TEMPERATURE = 0.2  # the paper's
_TRIES, _RETRIES, _SECONDS = 3, 6, 900
_SHOWN = 300  # characters of an endpoint's complaint
# What endpoints call each option when they refuse it.
_MENTIONS = {"temperature": "temperature", "response_format": "response.?format|json.?schema"}


class Client:
    def __init__(self, endpoint: str) -> None:
        try:
            address = urlsplit(str(endpoint))
            valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            valid = False
        if not valid or address.username or address.query:
            raise OrcaidError(
                f"the endpoint must be like http://127.0.0.1:8080/v1, and a key goes in {KEY}"
            )
        self.key = os.environ.get(KEY, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise OrcaidError(f"{KEY} holds a character that no key has; set it again")
        self.openai = openai = optional_import("openai", "judge")
        self.client = openai.OpenAI(
            base_url=endpoint, api_key=self.key or "none", max_retries=_RETRIES, timeout=_SECONDS
        )
        # The client adds headers from OPENAI_ variables, which are meant for another endpoint.
        plain = "accept", "content-type", "user-agent"
        self.headers = {
            h: openai.omit for h in self.client.default_headers if h.lower() not in plain
        }
        self.headers["Authorization"] = f"Bearer {self.key}" if self.key else openai.omit
        schema = {"name": "reply", "schema": Reply.model_json_schema()}
        # Not every model takes these. The prompt asks for the same form anyway.
        self.options: dict[str, Any] = {
            "temperature": TEMPERATURE,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
        self.refused: dict[str, set[str]] = {}

    def ask(self, model: str, prompt: str) -> dict[str, Any] | str:
        """The reply or, if none was valid, what was wrong with the last."""
        content = prompt
        for _ in range(_TRIES):
            text = self._complete(model, content).rpartition("</think>")[2]
            try:
                reply = Reply.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
            except ValidationError as error:
                first = error.errors()[0]
                fault = f"{'.'.join(map(str, first['loc'])) or 'the reply'}: {first['msg']}"
                fault += f", in {self._hidden(text)[:_SHOWN]!r}" * (not first["loc"])
                content = f"{prompt}\n\nAn earlier reply could not be used ({fault})."
            else:
                parts = reply.model_dump().items()
                return {
                    name: part | {"reason": self._hidden(part["reason"])} for name, part in parts
                }
        return fault

    def _complete(self, model: str, content: str) -> str:
        refused = self.refused.setdefault(model, set())
        options = {name: value for name, value in self.options.items() if name not in refused}
        try:
            response = self.client.chat.completions.with_raw_response.create(
                model=model,
                messages=[{"role": "user", "content": content}],
                extra_headers=self.headers,
                **options,
            )
            return str(response.parse().choices[0].message.content or "")
        except self.openai.OpenAIError as error:
            complaint = _complaint(error)
            if getattr(error, "status_code", None) in (400, 422) and (
                blamed := {name for name in options if re.search(_MENTIONS[name], complaint, re.I)}
            ):
                refused |= blamed
                return self._complete(model, content)
            complaint = self._hidden(complaint)[:_SHOWN]
        except (AttributeError, LookupError, TypeError, ValueError):
            return f"no chat completion: {response.text}".translate({ord("{"): "(", ord("}"): ")"})
        # Outside the handler, so that no traceback carries the request or an echo of the key.
        raise OrcaidError(f"the endpoint failed for {model!r}: {complaint}")

    def _hidden(self, text: str) -> str:
        for key in filter(None, [json.dumps(self.key)[1:-1], self.key]):
            text = text.replace("\\/", "/").replace(key, "[key]")
        return text


def _complaint(error: Any) -> str:
    """On one line. The client's message, and even `error.body`, leave out parts of some replies."""
    if not getattr(error, "body", None):
        return str(error)
    try:
        reason = json.dumps(error.response.json(), ensure_ascii=False)
    except ValueError:
        reason = " ".join(error.response.text.split())
    return f"status {error.status_code}: {reason}"

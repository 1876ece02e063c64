"""JSON over HTTP, with bounded retries. httpx's errors end here."""

import json
import math
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import tenacity

from dlm.endpoints.address import Address
from dlm.endpoints.dialects import RejectedError
from dlm.endpoints.replies import error_in
from dlm.errors import DlmError, summarise
from dlm.files.outside_json import parsing, usable

ATTEMPTS = 4
FIRST_WAIT, LONGEST_WAIT = 0.5, 60
TIMEOUT = 120.0
MAX_REPLY_BYTES = 64 * 2**20
REMEDIES = {
    401: "Check the API key",
    402: "Add credit to the account",
    403: "Check the API key and its rights",
    404: "Check the URL and the model's name",
    429: "Lower --concurrency, or run again later to continue",
}


class _PassingError(DlmError):
    wait: float | None = None


class Client:
    def __init__(self, address: Address, timeout: float = TIMEOUT) -> None:
        self.address, self._timeout = address, timeout
        headers = {"Accept-Encoding": "identity"} | address.key_header
        self._http = httpx.Client(headers=headers, timeout=timeout, follow_redirects=False)

    def post(self, route: str, body: dict[str, Any], *, at_root: bool = False) -> dict[str, Any]:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_wait,
            reraise=True,
        )
        return retrying(self._post_once, self.address.url(route, at_root=at_root), body)

    def _post_once(self, url: str, body: dict[str, Any]) -> dict[str, Any]:
        where = self.address.base
        try:
            response, text = self._exchange(url, body)
        except httpx.TimeoutException:
            raise _PassingError(f"{where} gave no answer in {self._timeout:g} s", "Raise --timeout") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = self.address.without_secrets(summarise(error))
            raise _PassingError(f"the connection to {where} failed ({cause})", "Check that the server is up") from None
        if response.is_redirect:
            raise DlmError(f"{where} redirects elsewhere, and a key must not follow", "Give the final URL")
        reply = _json(text)
        message = error_in(reply)
        if response.is_success and not message and isinstance(reply, dict):
            return reply
        raise self._failure(response, reply, message or text.strip() or "an empty reply")

    def _exchange(self, url: str, body: dict[str, Any]) -> tuple[httpx.Response, str]:
        # Some servers keep a waiting connection alive with blank lines, so the deadline is on the whole.
        deadline, data = time.monotonic() + self._timeout, bytearray()
        with self._http.stream("POST", url, json=body) as response:
            # One layer of gzip grows a chunk a thousand times at most. More would pass the limit unseen.
            if response.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip", "deflate"):
                raise DlmError("the reply is compressed in a way that was not asked for", "Check the server")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise DlmError(f"the reply passed {MAX_REPLY_BYTES >> 20} MiB", "Check the server")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("deadline")
        return response, self.address.without_secrets(data.decode(errors="replace"), keep_words=True)

    def _failure(self, response: httpx.Response, reply: Any, message: str) -> DlmError:
        status = response.status_code
        if response.is_success and isinstance(reply, dict) and isinstance(reply.get("error"), dict):
            status = code if isinstance(code := reply["error"].get("code"), int) else status
        said = " ".join(self.address.without_secrets(message)[:1000].split())[:300].rstrip(".")
        cause = f"{self.address.base} answered {status}: {said}"
        remedy = REMEDIES.get(status, "Check the server, then run again to continue")
        if status in (400, 404, 405, 422, 501):
            return RejectedError(cause, remedy)
        if status not in (408, 409, 429) and status < 500:
            return DlmError(cause, remedy)
        error = _PassingError(cause, remedy)
        error.wait = _retry_after(response.headers)
        return (
            DlmError(cause, f"It asks for a wait of {error.wait:.0f} s") if (error.wait or 0) > LONGEST_WAIT else error
        )


def _json(text: str) -> Any:
    """None for what is not JSON. NaN and infinities become null."""
    try:
        with suppress(ValueError), parsing():
            return usable(json.loads(text, parse_constant=lambda name: None), text)
    except DlmError as error:
        raise DlmError(f"the reply cannot be used: {error.cause}", "Check the server") from error
    return None


def _wait(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
    return float(FIRST_WAIT * 2 ** (state.attempt_number - 1) if asked is None else asked)


def _retry_after(headers: httpx.Headers) -> float | None:
    readers = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readers:
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := read()):  # type: ignore[no-untyped-call]
                return max(seconds, 0)
    return None

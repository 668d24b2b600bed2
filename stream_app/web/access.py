"""Who may ask: anyone on this machine, or else only the holders of the token."""

import base64
import hmac
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web
from pydantic import SecretStr

from schemas.errors import StreamrecError
from stream_app.settings import Settings

INGESTION_PATHS = ("/events", "/items", "/users")
_OPEN_PATHS = ("/healthz", "/readyz", "/metrics")


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


def _bytes_of(token: SecretStr | None) -> bytes:
    return token.get_secret_value().encode() if token else b""


class Access:
    def __init__(self, settings: Settings, with_ingestion: bool) -> None:
        self._token, self._ingest_token = map(
            _bytes_of, (settings.api_token, settings.ingest_token)
        )
        if not self._token and not _is_loopback(settings.http_host):
            raise StreamrecError(
                f"serve shows users' histories, so on {settings.http_host} it needs a token: "
                "set STREAMREC_API_TOKEN"
            )
        if with_ingestion and self._token and self._ingest_token in (b"", self._token):
            raise StreamrecError(
                "--ingest needs a token of its own, so that a reader cannot write: "
                "set STREAMREC_INGEST_TOKEN to another value than the API's"
            )

    def refusal(self, request: web.Request) -> tuple[int, str] | None:
        if request.path in _OPEN_PATHS:
            return None
        is_writing = request.path in INGESTION_PATHS
        if token := self._ingest_token if is_writing else self._token:
            given = _credential(request.headers.get("Authorization", ""))
            return (
                None
                if hmac.compare_digest(given, token)
                else (401, "the token is missing or wrong")
            )
        if is_writing and "Origin" in request.headers:  # any web page may post to this machine
            return 403, "without a token, a browser may not post records"
        # A web page can point its own name at this machine, and would then be let read the answers.
        with suppress(ValueError):
            if _is_loopback(request.url.host):
                return None
        return 403, "without a token, only localhost may be asked for"


def _credential(header: str) -> bytes:
    """A bearer token or, from a browser, the password of any user."""
    scheme, _, value = header.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode(errors="replace") if scheme.lower() == "bearer" else b""

"""Who may ask: anyone on this machine, or else only the holders of the token."""

import base64
import hmac
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web

from schemas.errors import StreamrecError
from stream_app.settings import Settings

_OPEN_PATHS = ("/healthz", "/readyz", "/metrics")


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


class Access:
    def __init__(self, settings: Settings) -> None:
        self._token = settings.api_token.get_secret_value().encode() if settings.api_token else b""
        if not self._token and not _is_loopback(settings.http_host):
            raise StreamrecError(
                f"serve shows users' histories, so on {settings.http_host} it needs a token: "
                "set STREAMREC_API_TOKEN"
            )

    def refusal(self, request: web.Request) -> tuple[int, str] | None:
        if request.path in _OPEN_PATHS:
            return None
        if self._token:
            given = _credential(request.headers.get("Authorization", ""))
            return (
                None
                if hmac.compare_digest(given, self._token)
                else (401, "the token is missing or wrong")
            )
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

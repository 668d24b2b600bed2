"""TLS and SASL, as options of aiokafka's clients."""

import base64
import ssl
from typing import Any

import aiohttp
from aiokafka.abc import AbstractTokenProvider

from schemas.errors import StreamrecError
from stream_app.process.failures import KafkaOutageError
from stream_app.settings.sections import KafkaSettings


def security_options(kafka: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": "SSL" if kafka.uses_tls else "PLAINTEXT"}
    if kafka.uses_tls:
        options["ssl_context"] = _tls(kafka)
    if kafka.sasl_mechanism:
        options["security_protocol"] = f"SASL_{options['security_protocol']}"
        options["sasl_mechanism"] = kafka.sasl_mechanism
    if kafka.sasl_mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = _Tokens(kafka)
    elif kafka.password:
        options["sasl_plain_username"] = kafka.username
        options["sasl_plain_password"] = kafka.password.get_secret_value()
    return options


def _tls(kafka: KafkaSettings) -> ssl.SSLContext:
    setting = "ca_file"
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file)
        if kafka.certificate_file:
            setting = "certificate_file, key_file or key_password"
            password = kafka.key_password.get_secret_value() if kafka.key_password else ""
            context.load_cert_chain(kafka.certificate_file, kafka.key_file, password)
    except OSError as error:
        raise StreamrecError(f"bad setting kafka.{setting}: {error.strerror}") from None
    return context


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """A fresh token for each connection: from a file that is rotated, or by client credentials."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka

    def extensions(self) -> dict[str, str]:
        return self._kafka.token_extensions

    async def token(self) -> str:
        kafka = self._kafka
        if kafka.token_file:
            return kafka.token_file.read_text().strip()
        assert kafka.token_url and kafka.password
        client = f"{kafka.username}:{kafka.password.get_secret_value()}"
        headers = {"Authorization": f"Basic {base64.b64encode(client.encode()).decode()}"}
        form = {"grant_type": "client_credentials"}
        form |= {"scope": kafka.token_scope} if kafka.token_scope else {}
        try:
            async with aiohttp.request(
                "POST",
                kafka.token_url,
                data=form,
                headers=headers,
                timeout=aiohttp.ClientTimeout(10),
            ) as response:
                if response.status != 200:
                    raise _NoTokenError(f"kafka.token_url answered {response.status}")
                return str((await response.json())["access_token"])
        except (aiohttp.ClientError, TimeoutError, KeyError, ValueError) as error:
            raise _NoTokenError(f"kafka.token_url gave no token: {type(error).__name__}") from None


class _NoTokenError(KafkaOutageError, ConnectionError):
    """aiokafka tries again after an OSError, and gives up for good after any other."""

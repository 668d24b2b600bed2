"""TLS, SASL and ACLs on a real broker."""

import asyncio
import base64
import json
import re
import time
from urllib.parse import parse_qs

import pytest
import trustme
from aiokafka.conn import OAuthAuthenticator
from confluent_kafka.admin import AclBinding, NewTopic
from cryptography.hazmat.primitives import serialization

from schemas.errors import StreamrecError
from stream_app.kafka.clients import open_admin
from stream_app.kafka.security import security_options
from stream_app.settings import Settings, load_settings
from tests.conftest import started
from tests.support.checks import event
from tests.support.servers import Kafka, http_server, wait_until
from tests.support.site import Site

_MODULES = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("keys"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    for name in ("broker", "client"):
        issued = authority.issue_cert("127.0.0.1", common_name=name)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (folder / f"{name}.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    return folder


@pytest.fixture(scope="module")
def broker(keys):
    """Its plain listener is the administrator's."""
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
    claim = 'unsecuredLoginStringClaim_sub="broker"'
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        jaas("plain"): f'{_MODULES}.plain.PlainLoginModule required user_me="hush";',
        jaas("scram-sha-256"): f"{_MODULES}.scram.ScramLoginModule required;",
        jaas("scram-sha-512"): f"{_MODULES}.scram.ScramLoginModule required;",
        jaas("oauthbearer"): f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required {claim};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name=me,password=hush]" for bits in (256, 512)]
    yield from started(Kafka, listeners=("SASL_SSL", "SSL"), settings=settings, formatting=users)


def connect(address, **kafka):
    async def once():
        settings = Settings(brokers=address, kafka=kafka)
        async with open_admin(settings) as admin:
            return await admin.describe_cluster()

    return asyncio.run(once())["brokers"]


@pytest.mark.parametrize("mechanism", ["plain", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_password_gets_in_and_a_wrong_one_is_named_but_not_shown(broker, keys, mechanism):
    kafka = {"ca_file": keys / "ca.pem", "sasl_mechanism": mechanism, "username": "me"}
    assert connect(broker.addresses["SASL_SSL"], **kafka, password="hush")
    with pytest.raises(StreamrecError, match=r"(?i)authentication failed") as refusal:
        connect(broker.addresses["SASL_SSL"], **kafka, password="guess")
    assert "guess" not in str(refusal.value)


def test_mutual_tls_checks_both_sides(broker, keys):
    address, own = broker.addresses["SSL"], {"certificate_file": keys / "client.pem"}
    assert connect(address, ca_file=keys / "ca.pem", **own)
    with pytest.raises(StreamrecError, match="CERTIFICATE_VERIFY_FAILED"):
        connect(address, ca_file=keys / "other-ca.pem", **own)
    with pytest.raises(StreamrecError, match="cannot reach Kafka"):
        connect(address, ca_file=keys / "ca.pem")


def test_oauth_takes_a_token_from_an_endpoint_or_a_file(broker, keys, tmp_path):
    parts = (
        {"alg": "none"},
        {"sub": "me", "iat": int(time.time()) - 5, "exp": int(time.time()) + 600},
    )
    token = "".join(
        base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") + "."
        for each in parts
    )

    def issue(path, headers, body):
        known = headers["Authorization"] == f"Basic {base64.b64encode(b'me:hush').decode()}"
        asked = parse_qs(body.decode()) == {"grant_type": ["client_credentials"]}
        return (200, {"access_token": token}) if known and asked else (401, {})

    address = broker.addresses["SASL_SSL"]
    kafka = {"ca_file": keys / "ca.pem", "sasl_mechanism": "OAUTHBEARER"}
    with http_server(issue) as url:
        assert connect(address, **kafka, token_url=url, username="me", password="hush")
        with pytest.raises(StreamrecError, match="token_url answered 401"):
            connect(address, **kafka, token_url=url, username="me", password="guess")
    (tmp_path / "token").write_text(token + "\n")
    assert connect(address, **kafka, token_file=tmp_path / "token")


def test_oauth_extensions_reach_the_broker_in_their_letter_case(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("t")
    monkeypatch.setenv(
        "STREAMREC_KAFKA__TOKEN_EXTENSIONS", "logicalCluster=lkc-1, identityPoolId=p"
    )
    kafka = {"sasl_mechanism": "OAUTHBEARER", "token_file": tmp_path / "token"}
    provider = security_options(load_settings(kafka=kafka).kafka)["sasl_oauth_token_provider"]
    first_message, _ = asyncio.run(
        OAuthAuthenticator(sasl_oauth_token_provider=provider).step(None)
    )
    assert first_message == b"n,,\1auth=Bearer t\1logicalCluster=lkc-1\1identityPoolId=p\1\1"


@pytest.mark.slow
def test_the_acls_that_doctor_lists_are_enough_with_scram_over_tls(broker, keys, tmp_path):
    outside = Site(tmp_path, brokers=broker.address, namespace="secure")
    secrets = {
        "kafka__password_file": outside.write("password", "hush\n"),
        "kafka__ca_file": keys / "ca.pem",
    }
    site = Site(
        tmp_path,
        brokers=broker.addresses["SASL_SSL"],
        namespace="secure",
        create_topics=False,
        log_level="debug",
        kafka__sasl_mechanism="scram-sha-512",
        kafka__username="me",
        kafka__compression="zstd",
        **secrets,
    )
    before = site.attempt("doctor", "--no-backends", "--json")
    needs = json.loads(before.stdout)["needs"]
    assert (before.returncode, "topic secure.events" in before.stderr) == (1, True)

    topics = [
        NewTopic(
            each["name"],
            2,
            config={"cleanup.policy": "compact"} if "recomm" in each["name"] else {},
        )
        for each in needs
        if each["resource"] == "topic"
    ]
    acls = [
        AclBinding(
            each["resource"],
            each["name"],
            "literal",
            "User:me",
            "*",
            re.sub(r"(?<=.)(?=[A-Z])", "_", operation),
            "allow",
        )
        for each in needs
        for operation in each["operations"]
    ]
    for done in (outside.admin.create_topics(topics) | outside.admin.create_acls(acls)).values():
        done.result()
    wait_until(lambda: not site.attempt("doctor", "--no-backends").returncode, "the ACLs")
    try:
        worker = site.start_worker()
        outside.produce("items", [{"item_id": "j"}])
        outside.produce("events", [event("u", "i"), b"invalid"])
        outside.wait_for_sequences({"u": 1})
        wait_until(lambda: outside.consume("dead-letters"), "the dead letter")
        assert "Published tombstones" in site.run("user", "forget", "u")
        assert "Lag: 0 records" in site.attempt("status").stdout
        assert (worker.stop(), "hush" in worker.log, "error" in worker.log) == (0, False, False), (
            worker.log
        )
    finally:
        site.close()

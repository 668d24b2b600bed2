"""A real kube-apiserver on loopback, with no nodes: it admits objects and runs nothing."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request

import trustme

from tests.deploy.tools import program
from tests.support.servers import free_port, wait_until


class ApiServer:
    def __init__(self, folder):
        self._folder, self._port, self._processes = folder, free_port(), []
        authority, trusted = trustme.CA(), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            folder / "key.pem"
        )
        authority.configure_trust(trusted)
        self._client = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusted)
        )
        (folder / "tokens.csv").write_text("test,admin,1,system:masters\n")

    def start(self):
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = {
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peer,
            "unsafe-no-fsync": "true",
        }
        server = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self._port,
            "token-auth-file": "tokens.csv",
            "service-account-issuer": "test",
            "service-cluster-ip-range": "10.0.0.0/24",
            "disable-admission-plugins": "ServiceAccount",  # no controller makes the default one
            **dict.fromkeys(
                [
                    "tls-cert-file",
                    "tls-private-key-file",
                    "service-account-key-file",
                    "service-account-signing-key-file",
                ],
                "key.pem",
            ),
        }
        with (self._folder / "log").open("w") as log:
            for name, flags in (("etcd", etcd), ("kube-apiserver", server)):
                command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
                self._processes.append(subprocess.Popen(command, cwd=self._folder, stderr=log))
        wait_until(
            lambda: self._processes[-1].poll() or self.request("/readyz")[0] == 200,
            "the server",
            120,
        )
        assert self._processes[-1].poll() is None, (self._folder / "log").read_text()[-2000:]

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def request(self, path, body=None):
        headers = {"Authorization": "Bearer test", "Content-Type": "application/json"}
        request = urllib.request.Request(
            f"https://127.0.0.1:{self._port}{path}", body and json.dumps(body).encode(), headers
        )
        try:
            with self._client.open(request, timeout=30) as response:
                return response.status, response.headers.get("Warning")
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError as error:
            return None, str(error)

    def create(self, namespace, manifest):
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
        root = "/apis" if "/" in version else "/api"
        return self.request(
            f"{root}/{version}/namespaces/{namespace}/{plural}?fieldValidation=Strict", manifest
        )

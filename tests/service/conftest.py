import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import s3fs
from botocore.exceptions import BotoCoreError

from tests.service.processes import free_ports, running, wait_until

S3_KEY, S3_SECRET = "test-access-key", "s3-secret-not-for-logs"
DATABASE_PASSWORD = "database-password-not-for-logs"


def find_program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is missing: run .ci/services")


@pytest.fixture(scope="session")
def postgres():
    """The URL of a database of its own."""
    psycopg = pytest.importorskip("psycopg")
    programs = Path(find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).parent
    [port] = free_ports()
    with tempfile.TemporaryDirectory() as folder:
        data, password = Path(folder, "data"), Path(folder, "password")
        password.write_text(DATABASE_PASSWORD)
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            owner["user"] = "nobody"
            shutil.chown(folder, "nobody")
        setup = ["--no-sync", "-U", "team", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile"]
        subprocess.run(
            [programs / "initdb", *setup, password, data], check=True, capture_output=True, **owner
        )
        command = [programs / "postgres", "-D", data, "-F", "-h", "127.0.0.1", "-p", port, "-k", ""]
        address = f"team:{DATABASE_PASSWORD}@127.0.0.1:{port}/postgres"
        with running(command, Path(folder, "log"), **owner) as server:
            connection = wait_until(
                lambda: psycopg.connect(f"postgresql://{address}", autocommit=True),
                "PostgreSQL",
                errors=[psycopg.OperationalError],
            )
            yield SimpleNamespace(url=f"postgresql+psycopg://{address}", execute=connection.execute)
            connection.close()
            server.send_signal(signal.SIGINT)  # a killed server leaves shared memory behind
            server.wait()


@pytest.fixture(scope="session")
def s3(tmp_path_factory, pytestconfig):
    """A real S3 server. `keys` are a block's fields; `folder()` gives a new prefix."""
    weed = find_program("weed", pytestconfig.rootpath / ".services/bin")
    folder = tmp_path_factory.mktemp("s3")
    credentials = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {"name": "team", "credentials": credentials, "actions": ["Admin"]}
    reader = {
        "name": "reader",
        "credentials": [{"accessKey": "reader", "secretKey": S3_SECRET}],
        "actions": ["Read:team/logs/chat/*", "List:team/logs/chat/*"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, reader]}))
    names = [
        f"{p}.port{kind}" for p in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-master.electionTimeout=1s"),
        *("-volume.max=32", "-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    fs = s3fs.S3FileSystem(
        key=S3_KEY, secret=S3_SECRET, endpoint_url=endpoint, use_listings_cache=False
    )

    def can_write():
        fs.makedirs("team", exist_ok=True)
        fs.pipe_file("team/ready", b"yes")
        return True

    with running(command, folder / "log", cwd=folder):
        wait_until(can_write, "seaweedfs", errors=[OSError, BotoCoreError])
        yield SimpleNamespace(
            fs=fs,
            keys={
                "endpoint_url": endpoint,
                "access_key_id": S3_KEY,
                "secret_access_key": S3_SECRET,
            },
            folder=lambda: f"s3://team/{uuid.uuid4().hex[:8]}",
        )


@pytest.fixture
def webhook():
    with listening() as hook:
        yield hook


@contextmanager
def listening():
    """Keeps the JSON bodies that are posted to `url`."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/", posted=posted)
        server.shutdown()

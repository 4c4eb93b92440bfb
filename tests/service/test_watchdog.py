"""The thread that watches a command's Prefect server."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from prefect.settings import PREFECT_API_URL, temporary_settings

from evalclimb.api.server import Watchdog
from evalclimb.deployments.server import bypass_proxy


def test_a_flow_that_ends_during_a_probe_leaves_no_thread_behind():
    probed = threading.Event()

    class SlowHealth(BaseHTTPRequestHandler):
        def do_GET(self):
            probed.set()
            time.sleep(0.3)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), SlowHealth) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        api = f"http://127.0.0.1:{server.server_port}/api"
        bypass_proxy(api)
        before = set(threading.enumerate())
        with temporary_settings({PREFECT_API_URL: api}) as settings, Watchdog(settings):
            assert probed.wait(30)

        assert set(threading.enumerate()) <= before

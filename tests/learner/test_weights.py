import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from unsal.learner.weights import REVISIONS, download_weights

RESNET = "resnet18.a1_in1k"


@pytest.mark.integration
def test_pinned_weights_load_from_the_cache_without_a_request():
    assert REVISIONS[RESNET] in download_weights(RESNET)
    requests = []

    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_error(404)

    script = f"from unsal.learner.weights import create_backbone; create_backbone({RESNET!r}, pretrained=True)"
    with HTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        hub.shutdown()
    assert requests == []

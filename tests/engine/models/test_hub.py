import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.engine.models.test_local import python

COMMIT = "a" * 40


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        body = {"id": "owner/name", "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]}
        if "/tree/" in self.path:
            body = [{"type": "file", "path": "config.json", "oid": "b" * 40, "size": 2}]
        content = b"{}" if self.path.endswith("config.json") else json.dumps(body).encode()
        self.send_response(200)
        headers = {"Content-Length": len(content), "ETag": "b" * 40, "X-Repo-Commit": COMMIT}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET


def test_files_come_from_a_mirror_however_long_its_timeout(tmp_path):
    code = (
        "from agent_engine.engine.models.hub import fetch\n"
        "print((fetch('owner/name', ['config.json']) / 'config.json').read_text())"
    )
    env = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{mirror.server_port}"
        done = python(code, HF_ENDPOINT=url, HF_HUB_ETAG_TIMEOUT="1500000000", **env)
        mirror.shutdown()
    assert done.stdout == "{}\n", done.stderr

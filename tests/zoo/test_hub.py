"""The Hub's commands, against a stand-in for its HTTP API on this machine."""

import base64
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from sb3_actor_expert import ActorExpert
from tests.helpers import assert_same_weights
from tests.zoo.helpers import QUICK, TINY, command, in_process

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def answer(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        body, url = self.rfile.read(int(self.headers["Content-Length"])), f"http://{self.headers['Host']}/me/agent"
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            return self.answer({"files": [{"path": x["path"], "uploadMode": "regular", "shouldIgnore": False} for x in files]})
        if "/commit/" in self.path:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            self.server.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
        self.answer({"url": url, "commitUrl": f"{url}/commit/{COMMIT}", "commitOid": COMMIT})

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if "/resolve/" not in path:
            return self.answer([] if "/tree/" in path else {"id": "me/agent", "sha": COMMIT, "siblings": []})
        content = self.server.files.get(path.split("/", 5)[5])
        if content is None:
            return self.answer(b"", 404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        self.answer(content, ETag=f'"{hashlib.sha1(content).hexdigest()}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("HF_")]:  # They are for the real Hub
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {}
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": "t"}
        switches = dict.fromkeys(["TRUST_REMOTE_CODE", "HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY"], "1")
        for name, value in (variables | switches | {"NO_PROXY": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_model_goes_to_the_hub_and_back(hub, tmp_path, in_tmp_path):
    where = "--algo actor_expert --env Pendulum-v1"
    in_process(f"train {TINY} -params {QUICK}")
    command(f"push_to_hub {where} -f logs -orga me -name agent --no-render", tmp_path)
    card = hub.files["README.md"].decode()
    assert f"sb3-actor-expert load_from_hub {where} -orga me" in card and "rl_zoo3." not in card

    command(f"load_from_hub {where} -f downloaded -orga me -name agent", tmp_path)
    assert_same_weights(*(ActorExpert.load(f"{x}/actor_expert/Pendulum-v1_1/Pendulum-v1.zip") for x in ("logs", "downloaded")))
    in_process(f"enjoy {where} -f downloaded --no-render -n 2")

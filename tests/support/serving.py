"""Rollout servers on loopback, and a client for them."""

import asyncio
import contextlib
import http.client
import json
import socket
import subprocess
import time

from helpers import COMMAND

from trajstore.engine import Engine
from trajstore.rollouts import service
from trajstore.rollouts.app import application
from trajstore.rollouts.settings import Settings


def item(uid, instance=0, reward=1.0, **extra):
    messages = [{"role": "assistant", "content": f"answer {uid}"}]
    return {"uid": uid, "instance_id": instance, "messages": messages, "reward": reward, "extra_info": extra}


def uids(reply):
    return [served["uid"] for served in reply["data"]["data"]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def call(port, path, body=None, method="POST"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, None if body is None else json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def until(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def process(port, *options, **keywords):
    """The real command, once it listens. It is killed at the end."""
    command = [*COMMAND, "serve", "--host", "127.0.0.1", "--port", str(port), *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **keywords) as server:
        try:
            server.said = ""
            while "serving the run" not in server.said:
                line = server.stderr.readline()
                assert line, server.said
                server.said += line
            yield server
        finally:
            server.kill()


class Client:
    """Calls the application without a socket."""

    def __init__(self, running, runner, log):
        self.service, self.run, self.log = running, runner.run, log
        self._app = application(running)

    def raw(self, path, body=b"", headers=(), method="POST", hang_up=False):
        sent, pieces = [], list(body) if isinstance(body, list) else [body]

        async def receive():
            if pieces:
                return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}
            return {"type": "http.disconnect"} if hang_up else await asyncio.Future()

        async def send(message):
            sent.append(message)

        encoded = [(name.encode(), value.encode()) for name, value in dict(headers).items()]
        self.run(self._app({"type": "http", "method": method, "path": path, "headers": encoded}, receive, send))
        return sent[0]["status"], sent[1]["body"]

    def post(self, path, body=None, status=200, **options):
        found, reply = self.raw(path, b"" if body is None else json.dumps(body).encode(), **options)
        assert found == status, reply
        return json.loads(reply)

    def write(self, *items):
        for one in items:
            self.post("/buffer/write", one)

    def take(self, **body):
        return self.post("/get_rollout_data", body)


@contextlib.contextmanager
def serving(store, disk=None, **settings):
    log = []
    with (
        contextlib.closing(Engine(store.path, disk)) as engine,
        service.opened(engine, Settings(**settings), log.append) as running,
        asyncio.Runner() as runner,
    ):
        yield Client(running, runner, log)

"""The servers that both suites test against.

Prints its control URL, takes commands there as JSON posts, and stops with all it started when its stdin closes.
"""

import json
import sys
import traceback

import judge
import readme
from cluster import Cluster
from serving import Handler, serve

cluster = Cluster()

COMMANDS = {
    "/call/start": judge.start_call,
    "/call/judge": judge.judge_call,
    "/once/start": judge.start_once,
    "/once/judge": judge.judge_once,
    "/cluster": cluster.addresses,
    "/cluster/misbehave": cluster.misbehave,
    "/cluster/report": cluster.report,
    "/cluster/kill-first": cluster.kill_first,
    "/readme": lambda **source: readme.examples(cluster.addresses(), **source),
}


def command(handler: Handler, body: bytes) -> None:
    try:
        status, answer = 200, json.dumps(COMMANDS[handler.path](**json.loads(body)))
    except Exception:
        status, answer = 500, traceback.format_exc()
    handler.answer(status, [], answer.encode())


try:
    print(serve(command), flush=True)
    sys.stdin.read()
finally:
    cluster.stop()

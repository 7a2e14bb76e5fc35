"""An API for uWSGI to serve. It counts its runs."""

import time

runs = []


def application(environ, start_response):
    path = environ["PATH_INFO"]
    status = {"/runs": "200 OK", "/locked": "401 Unauthorized"}.get(path, "201 Created")
    if status == "201 Created":
        runs.append(environ["wsgi.input"].read())
    if path == "/slow":
        time.sleep(4)
    body = str(len(runs)).encode()
    start_response(status, [("Content-Length", str(len(body)))])
    yield body
    # A framework tidies up after the answer, and uWSGI closes the connection only then.
    time.sleep(0.005)

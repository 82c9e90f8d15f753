"""Plays prometheus-adapter for `tests/deployment/chart`: serves Prometheus's series as external metrics."""

import json
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

VERSION = "external.metrics.k8s.io/v1beta1"


def values(name, labels):
    matchers = ",".join(f'{label}="{value}"' for label, value in labels)
    query = urlencode({"query": f"{name}{{{matchers}}}"})
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:9090/api/v1/query?{query}") as response:
        found = json.load(response)["data"]["result"]
    now = time.strftime("%FT%TZ", time.gmtime())
    return [{"metricName": name, "timestamp": now, "value": series["value"][1]} for series in found]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        match address.path.removeprefix(f"/apis/{VERSION}").split("/"):
            case ["", "namespaces", namespace, name]:
                labels = parse_qsl(dict(parse_qsl(address.query))["labelSelector"], separator=",")
                items = values(name, [*labels, ("namespace", namespace)])
                answer = {"kind": "ExternalMetricValueList", "apiVersion": VERSION, "items": items}
            case [""]:
                metric = {"name": "callsheet_wanted_workers", "namespaced": True, "kind": "ExternalMetricValueList"}
                answer = {"kind": "APIResourceList", "groupVersion": VERSION, "resources": [metric]}
            case _:
                return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("certificate.pem", "key.pem")
server = ThreadingHTTPServer(("login", 6444), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()

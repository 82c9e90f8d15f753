"""Asks a cluster's dashboard, as a browser would."""

import json
from urllib.parse import parse_qs, urlsplit
from urllib.request import ProxyHandler, Request, build_opener


def api(client, route, method="GET"):
    link = urlsplit(client.dashboard_link)
    headers = {"Authorization": f"Bearer {parse_qs(link.query)['token'][0]}"}
    request = Request(f"http://{link.netloc}/api/v1/{route}", headers=headers, method=method)
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return json.load(response)

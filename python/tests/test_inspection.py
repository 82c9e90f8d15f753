"""Looking at a cluster: from the client, in a notebook, in reports and through the dashboard's API."""

import re
import sys
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
from dashboard import api

from callsheet import Client, Event, get_task_stream, performance_report, progress, wait
from callsheet._progress import _Tally


def test_scheduler_info_describes_the_workers(cluster, client):
    info = client.scheduler_info()
    assert (info["address"], info["n_workers"], info["total_threads"]) == (cluster.scheduler_address, 2, 2)
    assert {address: worker["nthreads"] for address, worker in info["workers"].items()} == client.nthreads()
    assert len(client.scheduler_info(n_workers=1)["workers"]) == 1


def test_scheduler_info_gives_zero_for_no_memory_limit():
    with Client(n_workers=1, memory_limit=None, dashboard_address=None) as client:
        info = client.scheduler_info()
    assert (info["total_memory"], [worker["memory_limit"] for worker in info["workers"].values()]) == (0, [0])


def test_who_has_and_has_what_agree(client):
    first, second = client.nthreads()
    large, small = client.submit(bytes, 1 << 20, workers=second), client.submit(int)
    wait([large, small])
    assert client.who_has(large) == {large.key: [second]}
    assert small.key in client.who_has()
    assert large.key in client.has_what()[second]
    assert large.key not in client.has_what(first)[first]


def test_the_task_stream_has_a_record_for_each_task_of_the_block(client):
    client.submit(abs, -1).result()
    with get_task_stream() as stream:
        futures = client.map(lambda x: 1 / x, range(1500))
        wait(futures)
    assert {record["key"] for record in stream.data} == {future.key for future in futures}
    assert [record["key"] for record in stream.data if record["status"] == "error"] == [futures[0].key]
    assert {record["worker"] for record in stream.data} <= set(client.nthreads())
    assert client.get_task_stream(start="1h", count=2) == stream.data[-2:]
    for name in ("first", "second"):
        with get_task_stream() as stream:
            client.submit(int, key=name).result()
        assert [record["name"] for record in stream.data] == ["int"]


def test_a_report_is_saved_by_a_client_that_has_only_an_address(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLSHEET_SCHEDULER_FILE", cluster.scheduler_file)
    with Client(cluster.scheduler_address) as client, performance_report(tmp_path / "report.html"):
        client.gather(client.map(abs, range(5), key="reported"))
    assert '"name":"reported"' in (tmp_path / "report.html").read_text()


def test_a_report_of_nothing_is_a_warning(client, tmp_path):
    with pytest.warns(UserWarning, match="has run nothing"), performance_report(tmp_path / "report.html"):
        pass


def test_progress_waits_and_counts_failures(client, capsys):
    futures = client.map(lambda x: 1 / x, range(4))
    progress(futures)
    assert all(future.done() for future in futures)
    assert "4 / 4, 1 failed" in capsys.readouterr().out


def test_users_text_stays_text_in_html(cluster):
    with Client(cluster, name="<script>") as client:
        bars = _Tally(client.map(abs, range(3), key="<script>"), by_name=True)._repr_html_()
        shown = client._repr_html_()
    assert bars.count("<progress") == 1 and "worker-1" in cluster._repr_html_()
    for page in (bars, shown, client._repr_html_()):
        assert "<script>" not in page and "&lt;script&gt;" in page


def test_tasks_and_actors_show_by_name_with_output_and_stack(client, eventually):
    def simulate(event):
        print("from the task")
        event.wait()

    class Ledger:
        def audit(self, event):
            print("from the actor")
            event.wait()

    event, ledger = Event(), client.submit(Ledger, actor=True).result()
    future, call = client.submit(simulate, event), ledger.audit(event)
    task, actor = future._remote.id(), ledger._actor_ref.id()
    eventually(lambda: "from the task" in str(api(client, f"tasks/{task}")["output"]))
    assert api(client, f"tasks/{task}")["task"]["name"] == "simulate"
    assert "in simulate" in api(client, f"tasks/{task}/stack")["stack"]
    assert "in simulate" in str([stacks[future.key] for stacks in client.call_stack(future).values()])
    eventually(lambda: any(row["id"] == actor for row in api(client, "actors")["actors"]))
    row = next(row for row in api(client, "actors")["actors"] if row["id"] == actor)
    assert row["type"] == "Ledger"
    eventually(lambda: "from the actor" in str(api(client, f"workers/{row['worker']}")["log"]))
    assert "in audit" in api(client, f"actors/{actor}/stack")["stack"]
    event.set()
    client.gather([future, call])


def test_a_notebook_shows_a_link_for_one_browser_and_never_the_token(client, cluster, monkeypatch):
    address, _, token = client.dashboard_link.partition("?token=")
    kernel = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", kernel)
    for shown in (client._repr_html_(), cluster._repr_html_(), client.dashboard_link, cluster.dashboard_link):
        assert token not in shown
        link = re.search(r'http://[^"]+', shown)[0]
        author, reader = (build_opener(ProxyHandler({}), HTTPCookieProcessor()) for _ in range(2))
        for _ in range(2):
            with author.open(link) as page:
                assert page.url == f"{address}overview"
        with pytest.raises(HTTPError, match="401"):
            reader.open(link)

"""Tables, record files, corpora and models in a store."""

import gzip
import io
import json
import multiprocessing
import random
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from proxy import Proxy

from callsheet import Client, files, learn, records
from callsheet.tables import KeyValueTable
from callsheet.topics import LDA

VALUES = np.random.default_rng(0).normal(size=(30_000, 8))
FRAME = pd.DataFrame(VALUES, columns=list("abcdefgh"))
POSTS = ["Bees make honey in a hive", "A storm brings wind and rain", "Honey from the hive", "Rain and wind"]


def cluster(**settings):
    return Client(n_workers=2, threads_per_worker=1, dashboard_address=None, **settings)


def npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def put_each_format(folder):
    text = FRAME.to_csv(index=False).encode()
    forms = {"a.csv": text, "a.csv.gz": gzip.compress(text, 1), "a b+ü%20.npy": npy(np.asfortranarray(VALUES))}
    forms["a.parquet"] = FRAME.to_parquet(row_group_size=7000)
    return [folder.put(name, contents) for name, contents in forms.items()]


def test_workers_read_each_format_themselves(folder):
    with cluster() as client:
        for url in put_each_format(folder):
            table = files.read(url, client=client)
            assert np.array_equal(table.values, VALUES), url
            assert not any("sent to the workers" in note for note in table.notes)


def test_the_client_sends_what_workers_may_not_read(folder):
    with cluster(env={"AWS_SECRET_ACCESS_KEY": "wrong"}) as client:
        table = files.read(folder.put("a.parquet", FRAME.to_parquet()), client=client)
    assert np.array_equal(table.values, VALUES)
    assert any("sent to the workers" in note for note in table.notes)


def test_a_folder_of_more_objects_than_a_page_of_a_listing(folder, proxy, command):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: folder.put(f"t/year={2020 + n // 600}/part-{n}.csv", f"x,y\n{n},1\n"), range(1200)))
    for name in ("t/_SUCCESS", "t/.hidden/a.csv", "t/README", "t2/part-1.csv"):
        folder.put(name, "x,y\n-1,-1\n")
    assert files.read(folder / "t").values[:, 0].tolist() == list(range(1200))
    assert len(proxy.requests) < 3 * 1200 + 10
    assert files.read(folder / "t/*/part-1?.csv").values[:, 0].tolist() == list(range(10, 20))
    assert files.read(folder / "t/**/part-7.csv").values.tolist() == [[7, 1]]
    assert (
        files.read(files.File(folder / "t/year=202[1]/part-60?.csv", columns=["year"])).values.tolist() == [[2021]] * 10
    )
    figures = json.loads(command("stats", folder / "t/", "--json"))
    assert (figures["rows"], figures["columns"]["x"]["mean"]) == (1200, pytest.approx(599.5))


def test_parquet_fetches_only_the_columns_in_use(folder, proxy):
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(200_000, 10))).add_prefix("c")
    wide.loc[::7, "c3"] = None
    url = folder.put("a.parquet", contents := wide.to_parquet(row_group_size=100_000))
    assert np.array_equal(files.read(files.File(url, columns=["c3"])).values, wide[["c3"]], equal_nan=True)
    assert sum(request.reply_bytes for request in proxy.requests) < 0.12 * len(contents)
    assert len(proxy.requests) <= 7
    # Small blocks of a large group are read page by page.
    url = folder.put("b.parquet", wide.to_parquet())
    assert np.array_equal(files.read(files.File(url, block_rows=45_000)).values, wide, equal_nan=True)


@pytest.mark.parametrize(
    "encode", [npy, lambda values: pd.DataFrame(values).add_prefix("c").to_parquet(compression=None)]
)
@pytest.mark.parametrize("change", ["rewritten", "shortened", "deleted"])
def test_an_object_that_changes_after_it_was_opened_is_an_error(folder, encode, change):
    blocks = files.blocks(files.File(folder.put("a", encode(VALUES)), block_rows=10_000))
    assert np.array_equal(next(blocks).values, VALUES[:10_000])
    if change == "deleted":
        folder.store.delete_file(f"{folder.key}/a")
    else:
        folder.put("a", encode(VALUES + 1 if change == "rewritten" else VALUES[:1]))
    with pytest.raises(ValueError, match="has changed since it was opened"):
        list(blocks)


def test_all_is_right_through_a_proxy_that_drops_delays_and_throttles(folder, proxy):
    faults = ["throttle", "drop request", "drop reply", "cut reply", "delay"]
    chance, seen = random.Random(1), set()

    def choose(method, path):
        # Each kind of request fails at least once in each way.
        kind = (method, "uploads" in path, "uploadId" in path, "list-type" in path)
        fault = next((fault for fault in faults if (kind, fault) not in seen), None)
        seen.add((kind, fault))
        return fault or (chance.choice(faults) if chance.random() < 0.2 else None)

    urls, proxy.choose = put_each_format(folder), choose
    with cluster() as client:
        for url in [*urls, folder / "*.parquet"]:
            assert np.array_equal(files.read(url, client=client).values, VALUES), url
    for values in (VALUES, np.tile(VALUES, (10, 1))):
        files.write(folder / "out.npy", values)
        assert np.array_equal(np.load(io.BytesIO(folder.get("out.npy"))), values)
        assert np.array_equal(files.read(folder / "out.np?").values, values)
    assert {request.fault for request in proxy.requests} == {None, *faults}


def test_a_write_that_fails_leaves_the_older_object(folder, proxy):
    url = folder.put("a.npy", "older")
    proxy.choose = lambda method, path: "refuse" if "partNumber=2" in path else None
    with pytest.raises(OSError, match=r"cannot write .*403 Forbidden \(AccessDenied\)"):
        files.write(url, np.tile(VALUES, (10, 1)))
    assert (folder.names(), folder.get("a.npy")) == (["a.npy"], b"older")
    assert [request.method for request in proxy.requests].count("DELETE") == 2


def test_a_command_that_may_not_write_says_so_before_it_reads(folder, proxy, command):
    proxy.choose = lambda method, path: "refuse"
    assert "cannot write" in command("stats", folder / "a.csv", "--out", folder / "b.csv", fails=True)
    assert [request.method for request in proxy.requests] == ["POST"]


def count_samples(plan, counts):
    counts.put(sum(len(batch["x"]) for batch in plan.feed()))


def test_record_files_are_written_and_fed_also_in_a_forked_child(folder, proxy):
    for part in range(2):
        with records.RecordWriter(folder / f"r/{part}.records") as writer:
            writer.write_record(x=np.arange(part * 3000, part * 3000 + 3000), pad=np.zeros((3000, 128)))
            assert len(folder.names()) == part
    plan = records.Plan(folder / "r", shuffle=1)
    fed = [x for trainer in range(2) for batch in plan.feed(trainer, 2) for x in batch["x"].tolist()]
    assert sorted(fed) == list(range(6000)) != fed
    proxy.requests.clear()
    context = multiprocessing.get_context("fork")
    child = context.Process(target=count_samples, args=(records.Plan(folder / "r"), counts := context.Queue()))
    child.start()
    assert counts.get(timeout=60) == 6000
    child.join()
    assert len(proxy.requests) < 15
    records.convert(folder.put("t.csv", "x,y\n1,2\n3,4\n"), folder / "t.records")
    assert records.inspect(folder / "t.records").samples == 2


def test_commands_keep_models_predictions_and_checkpoints_there(folder, command):
    table = folder.put("t.csv", "x,y\n" + "".join(f"{x},{2 * x + 1}\n" for x in range(50)))
    command("fit", "linear", table, "--target", "y", "--out", folder / "m.model")
    command("predict", folder / "m.model", table, "--out", folder / "p.csv.gz")
    assert np.allclose(
        np.loadtxt(io.BytesIO(gzip.decompress(folder.get("p.csv.gz"))), skiprows=1), np.arange(1, 100, 2)
    )
    assert np.allclose(learn.load(folder / "m.model").coef_, 2)
    assert "is an input" in command("stats", table, "--out", table, fails=True)

    posts = folder.put("posts.txt.gz", gzip.compress("\n".join(POSTS * 50).encode()))
    fit = ["fit", "lda", posts, "--topics", 2, "--out", folder / "l.model", "--checkpoint-every", 50, "--json"]
    assert json.loads(command(*fit))["documents"] == 200
    assert "l.model.checkpoint" in folder.names()
    command(*fit, "--resume")
    command(
        *fit[:5], "--method", "langevin", "--test", posts, "--log", folder / "log.csv", "--checkpoint", folder / "c"
    )
    assert folder.get("log.csv").startswith(b"seconds,perplexity") and "c" in folder.names()
    assert len(command("predict", folder / "l.model", posts).splitlines()) == 201


def test_a_folder_of_documents_and_a_table_of_parameters(folder):
    for number, post in enumerate(POSTS * 20):
        folder.put(f"posts/{number}.txt", post)
    with cluster():
        for corpus in (folder / "posts", folder / "posts/*.txt"):
            found = {word for words in LDA(2).fit(corpus).top_words(8) for word, _ in words}
            assert found == {"bees", "make", "honey", "hive", "storm", "brings", "wind", "rain"}
        table = KeyValueTable(2)
        table.set([7], [[1, 2]])
        table.save(folder / "a.table")
        assert KeyValueTable.load(folder / "a.table").get([7]).tolist() == [[1, 2]]


def test_https_is_read_if_its_certificate_is_trusted(public, command, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    flags = "-x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    flags += f" -addext basicConstraints=CA:FALSE -keyout {key} -out {certificate}"
    subprocess.run(["openssl", "req", *flags.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    public.put("a b.parquet", FRAME.to_parquet())
    with Proxy(tls) as proxy:
        url = f"{proxy.url}/{public.key}/a%20b.parquet"
        assert "certificate" in command("stats", url, fails=True)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert json.loads(command("stats", url, "--json"))["columns"]["a"]["mean"] == pytest.approx(FRAME.a.mean())
        assert "only single files can be read" in command("stats", url, "--out", f"{url}.csv", fails=True)


def test_gs_speaks_the_same_xml_to_this_server(public, proxy, monkeypatch):
    account = {
        "gcs_base_url": proxy.url,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    monkeypatch.setenv("GOOGLE_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("GOOGLE_ALLOW_HTTP", "true")
    public.put("a.parquet", FRAME.to_parquet())
    assert np.array_equal(files.read(f"gs://{public.key}/*.parquet").values, VALUES)


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("s3://data/absent.csv", "no files in or matching"),
        ("s3://data/absent/*.csv", "no files in or matching"),
        ("s3://absent/a.csv", "no such bucket"),
        ("s3://da*/a.csv", "wildcard in its bucket"),
        ("s3://data//a//b.csv", "a name in it is empty"),
        ("s3://", "names no bucket"),
        ("s3://no such/a.csv", "is no name of a bucket"),
        ("hdfs://data/a.csv", "must start with s3://"),
    ],
)
def test_a_bad_url_is_explained(store, url, told):
    with pytest.raises(Exception, match=told):
        files.read(url)

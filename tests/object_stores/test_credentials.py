"""Where keys come from, and where they never go."""

import urllib.request

import numpy as np
import pytest
from seaweed import KEY, SECRET

from callsheet import Client, files, learn, records


def test_keys_come_from_a_profile(folder, tmp_path, monkeypatch):
    url = folder.put("a.csv", "x,y\n1,2\n")
    (tmp_path / "credentials").write_text(f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
    (tmp_path / "config").write_text(
        "[profile lab]\ns3 =\n  multipart_threshold = 8MB\n[profile sso]\nsso_session = a\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for profile, told in {"default": "no credentials", "sso": "export-credentials", "typo": "correct or unset"}.items():
        monkeypatch.setenv("AWS_PROFILE", profile)
        with pytest.raises(OSError, match=told):
            files.read(url)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert files.read(url).values.tolist() == [[1, 2]]


def test_a_url_with_a_secret_is_refused_without_it(store, command):
    for url in ("s3://me:hush@data/a.csv", "https://127.0.0.1/a.csv?signature=hush"):
        for words in (["stats", url], ["predict", url, "-"], ["records", "inspect", url], ["stats", "-", "--out", url]):
            told = command(*words, fails=True)
            assert "put the store's keys in the environment" in told and "hush" not in told, told
        with pytest.raises(ValueError, match=r"\*\*\*"):
            records.Plan(url)


def test_no_key_reaches_the_journal_a_log_or_a_page(folder, proxy, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("CALLSHEET_LOG", "debug")
    files.write(url := folder / "a.npy", np.ones((200_000, 2)))
    with Client(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0", state_dir=tmp_path) as client:
        assert learn.moments(url).count.tolist() == [200_000] * 2
        # Opening it takes two reads, so the workers' are refused.
        proxy.requests.clear()
        proxy.choose = lambda method, path: (
            "refuse" if sum(own.method == "GET" for own in proxy.requests) > 1 and method == "GET" else None
        )
        with pytest.raises(Exception, match=r"403 Forbidden \(AccessDenied\).*this worker") as refused:
            learn.moments(url)
        journal = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        base, query = client.dashboard_link.rsplit("/", 1)
        opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        pages = [
            opener.open(f"{base}/{page}").read() for page in (query, "api/v1/status", "api/v1/spans", "api/v1/jobs")
        ]
    assert url.encode() in journal
    for text in (journal, *pages, str(refused.value).encode(), "".join(capfd.readouterr()).encode()):
        assert KEY.encode() not in text and SECRET.encode() not in text

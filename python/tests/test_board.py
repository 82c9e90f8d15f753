"""Curves, tables and rounds, as the dashboard's API gives them."""

import numpy
import pytest
from dashboard import api

import callsheet
from callsheet import Cell, Client


def shown(client):
    return api(client, f"board?job={client._connection.job()}")


def lines(client):
    return {line["name"]: line["points"] for curve in shown(client)["curves"] for line in curve["lines"]}


def rows(client):
    return {table["name"]: {row["key"]: row["cells"] for row in table["rows"]} for table in shown(client)["tables"]}


def test_a_curve_that_is_sent_to_tasks_draws_on_the_board_of_their_job(cluster, client, eventually):
    loss = client.board().curve("Loss", x_label="epoch", log_y=True)

    def train(name, epoch):
        with callsheet.board().round(f"{name} {epoch}"):
            loss.line(name).point(epoch, numpy.float32(epoch / 2))

    client.gather(client.map(train, ["mine"] * 3, range(3)))
    with Client(cluster, set_as_default=False) as other:
        other.submit(train, "other", 1).result()
        eventually(lambda: lines(other) == {"other": [[1, 0.5]]})
    loss.point(0, -(10**400))
    eventually(lambda: lines(client) == {"mine": [[0, 0], [1, 0.5], [2, 1]], "": [[0, "-Infinity"]]})
    board = shown(client)
    assert (board["curves"][0]["x_label"], board["curves"][0]["log_y"]) == ("epoch", True)
    assert sorted(each["name"] for each in board["rounds"] if each["stop"]) == ["mine 0", "mine 1", "mine 2"]


class Shard:
    async def show(self):
        callsheet.board().table("Shards").set(0, {"memory": Cell.bytes(8), "rows": numpy.int64(3), "gap": None})
        callsheet.board().table("Kept", lasting=True).set("bad\udcff", {"ready": True})


def test_the_rows_of_an_async_actor_go_with_it(client, eventually):
    shard = client.submit(Shard, actor=True).result()
    shard.show().result()
    kept = {"Kept": {"bad?": ["True"]}}
    cells = [{"value": 8, "unit": "bytes"}, {"value": 3, "unit": "number"}]
    eventually(lambda: rows(client) == {"Shards": {"0": cells}, **kept})
    del shard
    eventually(lambda: rows(client) == kept)
    callsheet.board().table("Kept").remove("bad\udcff")
    eventually(lambda: rows(client) == {})


def test_a_wrong_value_is_named(client):
    board = client.board()
    with pytest.raises(TypeError, match="y must be one number, not str"):
        board.curve("Loss").point(1, "0.5")
    with pytest.raises(TypeError, match="the cell 'words', unless it is text, must be one number, not list"):
        board.table("Topics").set(1, {"words": ["sea"]})
    with pytest.raises(TypeError, match="a row is a dict"):
        board.table("Topics").set(1, ["sea"])
    with pytest.raises(ValueError, match=r"no such unit: .*furlongs.*bytes_per_second"):
        board.table("Topics").set(1, {"length": Cell(1, "furlongs")})

"""Tensors on the way, and modules against tables, each compared with PyTorch alone."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from callsheet import Client
from callsheet.tables import KeyValueTable
from callsheet.torch import Embedding, EmbeddingBag, TableOptimizer, array_table

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1) as client:
        yield client


def test_tensors_of_every_kind_come_back_the_same(client):
    torch.manual_seed(0)
    large = torch.randn(4, 30, 20, 10)
    tagged = torch.nn.Parameter(torch.ones(3))
    tagged.note = "kept"
    tensors = [large, large.to(memory_format=torch.channels_last), large[1:3, ::2], large.bfloat16(), large > 0]
    tensors += [torch.tensor(3), torch.empty(0, 2), torch.ones(1).expand(5, 2), torch.tensor([1j]).conj(), tagged]
    tensors += [torch.eye(3).to_sparse(), torch.ones(2, requires_grad=True), large[0, 0, :1, 0]]
    back = client.submit(lambda them: them, [*tensors, tagged]).result()
    for sent, came in zip(tensors, back, strict=False):
        torch.testing.assert_close(came, sent, rtol=0, atol=0)
        assert (type(came), came.requires_grad, came.is_leaf) == (type(sent), sent.requires_grad, True)
    assert back[1].is_contiguous(memory_format=torch.channels_last)
    assert back[-1] is back[9]
    assert back[9].note == "kept"


def test_a_slice_leaves_its_parent_behind_and_a_write_stays_in_its_task(client):
    whole = client.submit(torch.zeros, 2_000_000)
    part = client.submit(lambda tensor: tensor[:10], whole)
    assert part.result().untyped_storage().nbytes() == 40
    for _ in range(3):
        assert client.submit(lambda tensor: tensor.add_(1).sum().item(), whole, pure=False).result() == 2_000_000


@pytest.mark.parametrize("mode", ["sum", "mean", "max", None])
def test_an_embedding_trains_as_pytorchs_own(client, mode):
    torch.manual_seed(0)
    table = KeyValueTable(4, solver="adagrad", learning_rate=0.1, epsilon=1e-12)
    weights = torch.from_numpy(table.get(np.arange(12)).copy())
    if mode:
        ours = EmbeddingBag(table, mode, padding_idx=3)
        theirs = torch.nn.EmbeddingBag.from_pretrained(weights, freeze=False, mode=mode, padding_idx=3)
    else:
        ours, theirs = Embedding(table), torch.nn.Embedding.from_pretrained(weights, freeze=False)
    optimizers = TableOptimizer(ours), torch.optim.Adagrad(theirs.parameters(), lr=0.1)
    for batches in torch.randint(12, (5, 2, 6, 3)):
        for module, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            module(batches[0])
            sum((module(keys) - 1).square().sum() for keys in batches).backward()
            optimizer.step()
    torch.testing.assert_close(torch.from_numpy(table.get(np.arange(12))), theirs.weight.detach())


def test_two_trainers_of_a_module_end_where_adamw_does_on_both_halves(client):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(40, 30), torch.nn.Tanh(), torch.nn.Linear(30, 1))
    data = torch.randn(8, 2, 16, 40)
    table = array_table(model, solver="adamw", learning_rate=0.01, weight_decay=0.1, trainers=2, consistency="averaged")

    def train(index, model, data, table):
        with table.trainer(index) as mine:
            optimizer = TableOptimizer(model, mine)
            for batch in data[:, index]:
                (model(batch) - 1).square().mean().backward()
                optimizer.step()

    client.gather(client.map(train, range(2), model=model, data=data, table=table))
    alone = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(alone.parameters(), lr=0.01, weight_decay=0.1)
    for batch in data:
        optimizer.zero_grad()
        (alone(batch) - 1).square().mean().backward()
        optimizer.step()
    TableOptimizer(model, table)
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), atol=1e-4, rtol=1e-3)
    with pytest.raises(ValueError, match="array_table"):
        TableOptimizer(torch.nn.Linear(2, 2), table)


def run(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manuals_code_runs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks))
    assert run("page.py", tmp_path) == "100 batches\n"


def test_the_recommender_learns(tmp_path):
    printed = run(ROOT / "examples/recommender.py", tmp_path)
    assert float(re.search(r"served from a file: ([\d.]+)", printed)[1]) > 0.9


def test_a_pool_labels_as_one_process_does(tmp_path):
    assert "12800 images, of which 12800" in run(ROOT / "examples/batch_inference.py", tmp_path)


def test_the_rollouts_improve_the_policy(tmp_path):
    first, last = map(float, re.findall(r"[\d.]+", run(ROOT / "examples/rollouts.py", tmp_path)))
    assert last < first / 2


def test_a_script_for_torchrun_gives_the_same_model_when_it_is_submitted(tmp_path):
    script, options = ROOT / "examples/data_parallel.py", {"cwd": tmp_path, "text": True, "timeout": 120}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", script]
    expected = subprocess.check_output(torchrun, **options)
    with Client(n_workers=2, threads_per_worker=1, env={"XDG_STATE_HOME": str(tmp_path)}) as client:
        submit = [sys.executable, "-m", "callsheet", "submit", f"--scheduler-file={client.scheduler_file}"]
        assert expected in subprocess.check_output([*submit, "--ranks=2", script], **options)
    assert float(expected.split(":")[1]) < 1


def test_a_function_closes_over_a_large_tensor(client):
    """It is mapped from a file in memory, which conda-forge's Python cannot make by itself."""
    weights = torch.arange(1_000_000)
    assert client.gather(client.map(lambda index: int(weights[index]), [3, 999_999])) == [3, 999_999]

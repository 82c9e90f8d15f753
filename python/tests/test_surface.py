"""What is public is a promise, so it is listed here and documented."""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import textwrap

import pytest

import callsheet
from callsheet import _board, _context, _groups, _rust, _waiting
from callsheet._client import durability, pool
from callsheet._clusters import local

PUBLIC = {
    "callsheet": """
        Actor ActorDied ActorFuture ActorGroup ActorPool Board CancelledError Cell Client Deadlock Environ Event
        Future FutureStream KilledWorker LocalCluster Lock MultiLock NannyPlugin Queue RemoteError Reschedule
        RustProgram SLURMCluster SSHCluster SchedulerPlugin Semaphore SerializationError TimeLimitExceeded
        TimeoutError UploadDirectory UploadFile Variable WorkerPlugin __version__ as_completed board
        default_client fire_and_forget futures_of get_client get_member get_task_stream get_worker
        performance_report progress read_only rejoin secede span wait worker_client""",
    "callsheet.errors": """
        ActorDied CancelledError Deadlock KilledWorker RemoteError Reschedule SerializationError TimeLimitExceeded
        TimeoutError""",
    "callsheet.files": "Block File blocks read write",
    "callsheet.learn": """
        Covariance File KMeans LinearRegression Moments MultinomialNB NotFittedError PCA QR Ridge SVD Table covariance
        from_bytes load moments qr svd""",
    "callsheet.records": "Batch Feeder Field Plan Ragged RecordFile RecordWriter convert distinct inspect",
    "callsheet.tables": "ArrayTable Embedding KeyValueTable Normal Pending ShardStatistics Uniform Weights",
    "callsheet.topics": "Corpus LDA",
    "callsheet.trainers": "LogisticRegression MLPClassifier MatrixFactorization",
}
#: Users get these from calls, and never name them.
RETURNED = [_board.Curve, _board.Round, _board.Table, _context.Worker, _waiting.DoneAndNotDoneFutures]
RETURNED += [_groups.Member, _rust.RustActor, durability.Recoveries, local.WorkerProcess, pool.ClientExecutor]


def test_all_other_modules_are_private():
    modules = {module.name for module in pkgutil.walk_packages(callsheet.__path__, "callsheet.")}
    others = {"callsheet.as_distributed", "callsheet.torch"}
    assert {name for name in modules if "._" not in name} == {*PUBLIC, *others} - {"callsheet"}


@pytest.mark.parametrize("module", PUBLIC)
def test_a_module_exports_the_promised_names(module):
    assert sorted(importlib.import_module(module).__all__) == PUBLIC[module].split()


def test_every_public_item_has_a_docstring():
    modules = list(map(importlib.import_module, PUBLIC))
    items = [*modules, *RETURNED, *(getattr(module, name) for module in modules for name in module.__all__)]
    for owner in [base for item in items if inspect.isclass(item) for base in item.__mro__]:
        if owner.__module__.startswith("callsheet."):
            members = (getattr(member, "__func__", member) for name, member in vars(owner).items() if name[0] != "_")
            items += [member for member in members if inspect.isfunction(member) or isinstance(member, property)]

    def is_documented(item):
        # A dataclass or a named tuple without a docstring is given its signature as one.
        return item.__doc__ and not item.__doc__.startswith(f"{getattr(item, '__name__', '')}(")

    assert [getattr(item, "fget", item) for item in items if not is_documented(item)] == []


def test_the_example_in_each_modules_docstring_runs(cluster, tmp_path, monkeypatch):
    (tmp_path / "wine.csv").write_text("acid,sugar,quality\n" + "".join(f"{n % 7},{n},{n % 2}\n" for n in range(40)))
    (tmp_path / "posts.txt").write_text("Bees make honey in a hive\nA storm brings wind and rain\n" * 5)
    monkeypatch.setenv("CALLSHEET_SCHEDULER_FILE", cluster.scheduler_file)
    texts = [importlib.import_module(module).__doc__ for module in PUBLIC if module != "callsheet.errors"]
    examples = [example for text in texts for example in re.findall(r"::\n((?:\n|    .*\n)+)", text)]
    assert len(examples) == len(texts)
    program = "\n".join(map(textwrap.dedent, examples))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

"""Python calls the Rust code of `examples/kernels.rs`."""

import json
import pathlib
import subprocess
import sys

import numpy as np
import pytest

from callsheet import RustProgram

ROOT = pathlib.Path(__file__).parents[2]
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def path():
    command = ["cargo", "build", "--locked", "--workspace", "--example=kernels", "--message-format=json"]
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(made["executable"] for made in map(json.loads, built) if made.get("executable"))


def test_arrays_cross_with_their_shapes_and_types(client, path):
    kernels = RustProgram(path)
    for values in np.arange(24, dtype="f4").reshape(2, 3, 4).T, np.ones((), "f4"), np.ones((0, 3), "f4"):
        scaled = kernels.submit("scale<f32>", values, np.float32(2)).result()
        np.testing.assert_array_equal(scaled, values * 2, strict=True)
    large = kernels.submit("scale<f64>", client.submit(np.ones, (600, 600)), 3)
    assert client.submit(np.sum, kernels.submit("scale<f64>", large, 0.5)).result() == 540_000


@pytest.mark.parametrize("width", [2, 100])
def test_an_actor_takes_and_gives_structs_and_serves_python_tasks(client, path, width):
    total = RustProgram(path).spawn("Sum", width)
    total.replace({"terms": 5, "total": np.eye(width, dtype="i4")})
    total.state().result()
    client.submit(lambda total: total.add(np.ones((width, width))).result(), total).result()
    state = total.state().result()
    assert state["terms"] == 6
    np.testing.assert_array_equal(state["total"], np.eye(width) + 1, strict=True)
    with pytest.raises(RuntimeError, match="expected a shape"):
        total.add(np.ones((1, 1))).result()


def test_mistakes_name_their_remedies(client, path):
    kernels = RustProgram(path)
    with pytest.raises(LookupError, match=r"no task 'scale'.*kernels::scale<f32>"):
        kernels.submit("scale")
    with pytest.raises(ValueError, match="another element type"):
        kernels.submit("gram", np.ones((2, 2), "f4")).result()
    with pytest.raises(TypeError, match="Rust cannot read a object"):
        kernels.submit("gram", object())
    with pytest.raises(ValueError, match="callsheet::main"):
        RustProgram("/bin/true")


def test_the_example(path):
    printed = subprocess.run([sys.executable, ROOT / "examples/rust_kernels.py", path], capture_output=True, text=True)
    assert printed.stdout.startswith("10 blocks, with a mean variance of 1.0"), printed

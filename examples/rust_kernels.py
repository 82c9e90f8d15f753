"""Python makes blocks, Rust tasks multiply them, and a Rust actor sums the products.

cargo build --release --example kernels
python examples/rust_kernels.py target/release/examples/kernels
"""

import sys

import numpy as np
from numpy.typing import NDArray

from callsheet import Client, RustProgram


def block(seed: int) -> NDArray[np.float64]:
    return np.random.default_rng(seed).normal(size=(1000, 8))


if __name__ == "__main__":
    with Client() as client:
        kernels = RustProgram(sys.argv[1])
        total = kernels.spawn("Sum", 8)
        for rows in client.map(block, range(10)):
            total.add(kernels.submit("gram", rows))
        state = total.state().result()
        covariance = kernels.submit("scale<f64>", state["total"], 1 / 10_000).result()
        print(f"{state['terms']} blocks, with a mean variance of {covariance.diagonal().mean():.2f}")

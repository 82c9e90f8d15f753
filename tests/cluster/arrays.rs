//! Block arrays on a real cluster, checked against plain ndarray.

use callsheet::arrays::Element;
use callsheet::prelude::*;
use callsheet::telemetry::WorkerStatus;
use callsheet::{ErrorKind, Result};
use ndarray::{array, s};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::Cluster;

#[callsheet::task]
fn shift(block: Array2<f64>, by: f64) -> Array2<f64> {
    block + by
}

#[callsheet::task]
fn to_f32(block: ArrayView2<f64>) -> Array2<f32> {
    block.mapv(|element| element as f32)
}

#[callsheet::task]
fn describe(block: ArrayView2<f64>, label: &str, scale: f64) -> String {
    format!("{label} {:?} {}", block.dim(), block[[0, 0]] * scale)
}

#[callsheet::task]
fn first_row(block: ArrayView2<f64>) -> Array2<f64> {
    block.slice(s![..1, ..]).to_owned()
}

fn numbered(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(row, column)| (row * columns + column) as f64)
}

fn total(client: &Client, figure: fn(&WorkerStatus) -> u64) -> u64 {
    client.status().wait().unwrap().workers.iter().map(figure).sum()
}

/// A block array, and what it should equal.
#[derive(Clone)]
struct Twin<T> {
    remote: BlockArray<T>,
    local: Array2<T>,
}

/// Small whole numbers, so that results are exact whatever the order of the sums.
fn any_twin<T: Element + From<i8>>(
    client: &Client,
    rng: &mut SmallRng,
    shape: (usize, usize),
    block_shape: (usize, usize),
) -> Twin<T> {
    let local = Array2::from_shape_simple_fn(shape, || rng.random_range(-3..=3_i8).into());
    Twin { remote: client.from_local(&local, block_shape), local }
}

fn any_block_shape(rng: &mut SmallRng) -> (usize, usize) {
    (rng.random_range(1..8), rng.random_range(1..8))
}

fn any_step<T: Element + From<i8>>(client: &Client, rng: &mut SmallRng, Twin { remote, local }: Twin<T>) -> Twin<T> {
    let (rows, columns) = local.dim();
    let other_shape = [(rows, columns), (1, columns), (rows, 1), (1, 1)][rng.random_range(0..4)];
    let other = any_twin::<T>(client, rng, other_shape, remote.block_shape().unwrap());
    let axis = Axis(rng.random_range(0..2));
    let two = T::one() + T::one();
    let (remote, local) = match rng.random_range(0..11) {
        0 => (remote + other.remote, local + other.local),
        1 => (other.remote - remote, other.local - local),
        2 => (-other.remote * remote, -other.local * local),
        3 => (remote / two - two, local / two - two),
        4 => (&remote * two - &remote, local),
        5 => (remote.transpose(), local.reversed_axes()),
        6 | 7 => (remote.rechunk(any_block_shape(rng)), local),
        8 => (&remote - remote.sum_axis(axis), &local - &local.sum_axis(axis).insert_axis(axis)),
        9 => {
            let sums = |axis| local.sum_axis(axis).insert_axis(axis);
            (remote.sum_axis(Axis(0)) - remote.sum_axis(Axis(1)), &sums(Axis(0)) - &sums(Axis(1)))
        }
        _ => (remote.submit(), local),
    };
    Twin { remote, local }
}

fn check_chains<T: Element + From<i8>>(client: &Client, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let (shape, block_shape) = ((rng.random_range(0..13), rng.random_range(0..13)), any_block_shape(rng));
        let start = any_twin::<T>(client, rng, shape, block_shape);
        let Twin { remote, local } = (0..4).fold(start, |twin, _| any_step(client, rng, twin));
        assert_eq!(remote.to_local(), Ok(local), "seed {seed}");
    }
}

#[test]
fn any_chain_of_operations_agrees_with_ndarray() {
    let cluster = Cluster::of(2);
    check_chains::<f64>(&cluster.client, 0..60);
    check_chains::<f32>(&cluster.client, 60..90);
}

#[test]
fn reductions_agree_with_ndarray() -> Result<()> {
    let cluster = Cluster::of(2);
    let rng = &mut SmallRng::seed_from_u64(1);
    for (shape, block_shape) in [((1, 1), (1, 1)), ((70, 3), (1, 2)), ((5, 19), (3, 2)), ((9, 9), (20, 20))] {
        let Twin { remote, local } = any_twin::<f64>(&cluster.client, rng, shape, block_shape);
        for axis in [Axis(0), Axis(1)] {
            let extreme = |pick| local.map_axis(axis, |lane| lane.iter().copied().fold(f64::NAN, pick));
            for (found, expected) in [
                (remote.sum_axis(axis), local.sum_axis(axis)),
                (remote.mean_axis(axis), local.mean_axis(axis).unwrap()),
                (remote.min_axis(axis), extreme(f64::min as fn(_, _) -> _)),
                (remote.max_axis(axis), extreme(f64::max)),
            ] {
                assert_eq!(found.to_local()?, expected.insert_axis(axis), "{remote:?} along {axis:?}");
            }
        }
        let extremes = [f64::min, f64::max].map(|pick| local.iter().copied().fold(f64::NAN, pick));
        let found = cluster.client.gather([remote.sum(), remote.mean(), remote.min(), remote.max()])?;
        assert_eq!(found, [local.sum(), local.mean().unwrap(), extremes[0], extremes[1]], "{remote:?}");
    }
    Ok(())
}

#[test]
fn reductions_treat_nan_emptiness_and_f32_with_care() -> Result<()> {
    let cluster = Cluster::of(1);
    let client = &cluster.client;
    let holed = client.from_local(&array![[1.0, 2.0], [f64::NAN, 4.0], [5.0, 0.0]], (1, 1));
    assert!(holed.min().wait()?.is_nan() && holed.max().wait()?.is_nan());
    assert_eq!(format!("{}", holed.max_axis(Axis(0)).to_local()?), "[[NaN, 4]]");

    let empty = client.random((0, 3), (2, 2));
    assert_eq!(empty.sum().wait()?, 0.0);
    assert!(empty.mean().wait()?.is_nan());
    assert_eq!(empty.min_axis(Axis(1)).to_local()?.dim(), (0, 1));
    assert!(empty.min().wait().unwrap_err().to_string().contains("no minimum or maximum"));

    let cancelling = client.from_local(&array![[1e9_f32, 1.0, 1.0, -1e9]], (1, 2));
    assert_eq!(cancelling.sum().wait()?, 2.0);
    Ok(())
}

#[test]
fn a_seed_gives_the_same_array_and_sum_on_any_cluster() -> Result<()> {
    let (small, large) = (Cluster::of(1), Cluster::of(2));
    let seeded = |cluster: &Cluster, block_shape| cluster.client.random_seeded::<f64>((90, 50), block_shape, 3);
    assert_eq!(seeded(&small, (90, 50)).to_local()?, seeded(&large, (7, 11)).to_local()?);
    assert_eq!(seeded(&small, (7, 11)).sum().wait()?, seeded(&large, (7, 11)).sum().wait()?);

    let [first, second] = [(); 2].map(|()| small.client.random((4, 4), (2, 2)));
    assert_eq!(first.to_local()?, first.to_local()?);
    assert_ne!(first.to_local()?, second.to_local()?);
    Ok(())
}

#[test]
fn map_blocks_takes_other_arguments_and_returns_any_type() -> Result<()> {
    let cluster = Cluster::of(2);
    let local = numbered(3, 5);
    let x = cluster.client.from_local(&local.view(), (2, 3));
    let scale = cluster.client.scatter(2.0);
    let described = x.map_blocks(describe, ("block", &scale)).wait()?;
    assert_eq!(described, ["block (2, 3) 0", "block (2, 2) 6", "block (1, 3) 20", "block (1, 2) 26"]);

    let narrowed = 1.0_f32 - x.map_blocks(shift, 1.0).into_array().map_blocks(to_f32, ()).into_array();
    assert_eq!(narrowed.to_local()?, local.mapv(|element| -element as f32));
    assert_eq!(x.to_local()?, local, "a task that takes its block by value must not change the stored one");
    assert_eq!(x.futures()[2].wait()?, local.slice(s![2.., ..3]));
    Ok(())
}

#[test]
fn a_block_is_computed_once_and_a_chain_is_one_task() -> Result<()> {
    let cluster = Cluster::of(2);
    let x = cluster.client.random((40, 30), (10, 10));
    let y = (&x * 2.0).map_blocks(shift, 1.0).into_array();
    for (name, array, expected) in [
        ("a chain", (-&y / &y + &x).transpose(), 12),
        ("a reduction", y.sum_axis(Axis(0)), 12 + 3),
        ("a stretched row", &x - x.mean_axis(Axis(0)), 12 + 3 + 12),
        ("a split", y.rechunk((5, 10)), 12 + 24),
        ("a merge", y.rechunk((20, 30)) + 1.0, 12 + 2),
    ] {
        let before = total(&cluster.client, |worker| worker.executed);
        let _stored = array.persist()?;
        assert_eq!(total(&cluster.client, |worker| worker.executed) - before, expected, "{name}");
    }
    Ok(())
}

#[test]
fn a_reduction_streams_through_blocks_that_it_has_to_store() -> Result<()> {
    const BLOCK_BYTES: u64 = 100 * 100 * 8;
    let cluster = Cluster::of(2);
    let mean = cluster.client.random_seeded::<f64>((60_000, 100), (100, 100), 1).rechunk((200, 50)).mean().wait()?;
    assert!((mean - 0.5).abs() < 1e-3, "{mean}");
    let peak_blocks = total(&cluster.client, |worker| worker.peak_stored_bytes) / BLOCK_BYTES;
    assert!(peak_blocks < 150, "{peak_blocks} of 600 blocks were stored at once");
    Ok(())
}

#[test]
fn a_chain_can_be_longer_than_calls_can_nest() -> Result<()> {
    let cluster = Cluster::of(1);
    let start = cluster.client.from_local(&numbered(2, 2), (1, 2));
    let end = (0..1_500).fold(start, |x, _| (&x + &x) / 2.0 + 1.0);
    assert_eq!(end.to_local()?, numbered(2, 2) + 1_500.0);
    Ok(())
}

#[test]
fn a_shape_error_comes_out_of_every_wait_with_its_remedy() -> Result<()> {
    let cluster = Cluster::of(1);
    let client = &cluster.client;
    let x = client.random((10, 6), (4, 3));
    for (array, expected) in [
        (&x + client.random((10, 6), (5, 3)), "block shapes (4, 3) and (5, 3); call `rechunk((4, 3))`"),
        (&x + x.transpose(), "shapes (10, 6) and (6, 10)"),
        (x.rechunk((0, 1)), "give blocks at least one row and column"),
        (client.from_local(&numbered(2, 2), (1, 0)), "give blocks at least one row and column"),
        (client.random((usize::MAX, 2), (1, 1)), "the limit is 4000000; use larger blocks"),
        (x.sum_axis(Axis(2)), "use `Axis(0)` or `Axis(1)`"),
        (x.map_blocks(first_row, ()).into_array(), "returned shape (1, 3) for block ("),
    ] {
        let derived = (array * 2.0).transpose();
        for error in [
            derived.persist().err(),
            derived.submit().to_local().err(),
            derived.sum().wait().err(),
            derived.map_blocks(shift, 1.0).wait().err(),
            client.wait(derived.futures()).err(),
            client.wait(derived.map_blocks(shift, 1.0).futures()).err(),
        ] {
            let error = error.unwrap_or_else(|| panic!("no error says: {expected}"));
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(expected), "{error}");
        }
    }
    let vast = client.random((20_000_000, 20_000_000), (20_000, 20_000));
    assert!(vast.to_local().unwrap_err().to_string().contains("does not fit in one process"));
    assert_eq!(x.persist()?.shape()?, (10, 6));
    Ok(())
}

#[test]
fn every_wait_has_an_async_form() -> Result<()> {
    fn sendable<F: Future + Send>(future: F) -> F {
        future
    }
    let cluster = Cluster::of(1);
    let x = cluster.client.from_local(&numbered(2, 2), (1, 2)) + 1.0;
    tokio::runtime::Builder::new_current_thread().build()?.block_on(sendable(async {
        let x = x.persist_async().await?;
        assert_eq!(x.to_local_async().await?, array![[1.0, 2.0], [3.0, 4.0]]);
        assert_eq!(x.map_blocks(shift, 1.0).wait_async().await?, [array![[2.0, 3.0]], array![[4.0, 5.0]]]);
        assert_eq!(x.sum().await?, 10.0);
        Ok(())
    }))
}

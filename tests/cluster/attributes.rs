//! Generic code, `async` methods, typed errors, and arrays inside other values.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use callsheet::ndarray::{Array, Array0, Array5, ArrayD, IxDyn};
use callsheet::prelude::*;
use callsheet::{ErrorKind, Result};
use callsheet_runtime::{Encoded, Scope};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::support::assert_fails;

#[callsheet::task(types((u8, u64), (f32, f64)))]
fn widened_sum<T: Copy, U>(items: &[T]) -> U
where
    U: From<T> + std::iter::Sum,
{
    items.iter().map(|&item| U::from(item)).sum()
}

struct Stack<T>(Vec<T>);

#[callsheet::actor(types(u32, std::string::String))]
impl<T: Clone> Stack<T> {
    fn new(first: T) -> Self {
        Self(vec![first])
    }

    fn push(&mut self, item: T) -> Vec<T> {
        self.0.push(item);
        self.0.clone()
    }
}

#[callsheet::test(n_workers = 1)]
fn generic_code_runs_for_each_listed_type(client: Client, cluster: &LocalCluster) -> Result<()> {
    assert_eq!(cluster.worker_processes().len(), 1);
    assert_eq!(client.submit(widened_sum::<u8, u64>, vec![200, 100]).wait()?, 300);
    assert_eq!(client.submit(widened_sum::<f32, f64>, vec![0.5, 1.0]).wait()?, widened_sum::<f32, f64>(&[1.5]));
    assert_eq!(Stack::<u32>::spawn(&client, 1)?.push(2).wait()?, [1, 2]);
    let words = Stack::<String>::spawn_named(&client, "words", "a")?;
    assert_eq!(words.push("b").wait()?, ["a", "b"]);
    assert_fails(client.actor::<Stack<u32>>("words"), ErrorKind::Invalid, &["Stack<std.string.String>"]);
    Ok(())
}

struct Gate {
    permits: Semaphore,
    label: u64,
}

#[callsheet::actor]
impl Gate {
    async fn new() -> Self {
        tokio::task::yield_now().await;
        Self { permits: Semaphore::new(0), label: 0 }
    }

    async fn pass(&self) -> u64 {
        self.permits.acquire().await.unwrap().forget();
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.label
    }

    fn admit(&self, count: usize) {
        self.permits.add_permits(count);
    }

    async fn relabel(&mut self, labels: Vec<Remote<u64>>) -> Result<()> {
        self.label = labels[0].clone().await?;
        Ok(())
    }

    async fn trip(&self) {
        panic!("tripped");
    }
}

#[callsheet::test(n_workers = 1)]
fn async_readers_overlap_and_a_writer_waits_for_them(client: Client) -> Result<()> {
    for is_isolated in [false, true] {
        let gate = Gate::spawn(&client.with_isolation(is_isolated))?;
        let early: Vec<_> = (0..100).map(|_| gate.pass()).collect();
        assert_fails(gate.trip().wait(), ErrorKind::Panicked, &["tripped"]);
        gate.admit(101);
        gate.relabel(vec![client.submit(widened_sum::<u8, u64>, vec![7])]);
        assert_eq!((gate.pass().wait()?, client.gather(early)?), (7, vec![0; 100]));
        let stuck = gate.pass();
        client.kill(&gate);
        assert_fails(stuck.wait(), ErrorKind::ActorDied, &["killed"]);
    }
    Ok(())
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Refusal {
    Short { missing: u32 },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("too short")
    }
}

impl std::error::Error for Refusal {}

#[callsheet::task]
fn refuse(missing: u32) -> Result<u32, Refusal> {
    Err(Refusal::Short { missing })
}

#[callsheet::task]
fn pass_on() -> Result<u32> {
    Client::current().unwrap().submit(refuse, 3).wait()
}

#[callsheet::test(n_workers = 1)]
fn an_error_comes_back_as_its_own_type_through_dependents_and_parents(client: Client) {
    let stack = Stack::<u32>::spawn(&client, 1).unwrap();
    let first = client.submit(refuse, 3);
    let errors = [
        client.submit(refuse, &first).wait().err(),
        client.submit(pass_on, ()).wait().err(),
        stack.push(&first).wait().err(),
    ];
    for error in errors.map(Option::unwrap) {
        assert_eq!((error.downcast(), error.downcast::<String>()), (Some(Refusal::Short { missing: 3 }), None));
        assert!(error.message().contains("too short"));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Layer {
    Dense { weights: Array2<f32> },
    Counts(Vec<i64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Model {
    scalar: Array0<f64>,
    deep: Option<Array5<f64>>,
    named: BTreeMap<String, ArrayD<u32>>,
    layers: Vec<Layer>,
    shared: Arc<Vec<f32>>,
}

#[callsheet::task]
fn echo(model: &Model) -> Model {
    model.clone()
}

#[callsheet::test]
fn arrays_inside_values_travel_raw(client: Client) -> Result<()> {
    for (len, buffers) in [(0, 0), (3, 0), (100_000, 5)] {
        let weights = Array::from_shape_fn((2, len), |(row, column)| (row + 2 * column) as f32).reversed_axes();
        let model = Model {
            scalar: Array::from_elem((), 0.5),
            deep: Some(Array::from_shape_fn((1, 2, 1, len, 1), |index| index.3 as f64)),
            named: [("ids".to_owned(), Array::from_elem(IxDyn(&[len, 1]), 7))].into(),
            layers: vec![Layer::Dense { weights }, Layer::Counts((0..len as i64).map(|count| -count).collect())],
            shared: vec![1.5; len].into(),
        };
        let payload = Encoded::from_ref(&model)?.into_payload();
        assert_eq!(payload.buffers.len(), buffers);
        assert!(Scope::of(&client).decode::<Model>(payload)? == model);
        let there = client.with_workers(["worker-0"]).submit(echo, &model);
        assert!(client.with_workers(["worker-1"]).with_isolation(true).submit(echo, there).wait()? == model);
    }
    Ok(())
}

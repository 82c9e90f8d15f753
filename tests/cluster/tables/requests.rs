//! Reading and pushing, first values, embeddings, figures and bad input.

use callsheet::ErrorKind::Invalid;
use callsheet::ndarray::{array, s};
use callsheet::prelude::*;
use callsheet::tables::{
    ArrayTable, Consistency, Embedding, Initial, KeyValueTable, LocalTable, Solver, SolverOptions, TableOptions,
};

use super::{KEYS, all, counters, varied};
use crate::support::{Cluster, assert_fails, until};

#[callsheet::task]
fn count_to(table: KeyValueTable, steps: u32) -> callsheet::Result<()> {
    (0..steps).try_for_each(|_| table.add_async(&KEYS, &all(1.0)).map(drop))
}

#[test]
fn tasks_share_a_table_whose_shards_are_spread_and_shown() {
    let cluster = Cluster::of(2);
    let options = TableOptions::new().with_solver(Solver::Add).with_initial(Initial::Constant(0.0)).with_name("counts");
    let table = KeyValueTable::create(&cluster, 1, &options).unwrap();
    cluster.wait(cluster.map(count_to, (0..6).map(|_| (&table, 50)))).unwrap();
    assert_eq!(table.rows().unwrap(), (KEYS.to_vec(), all(300.0)));

    let shards = table.statistics().unwrap();
    assert!(shards.len() == 2 && shards[0].worker != shards[1].worker, "{shards:?}");
    for (index, shard) in shards.iter().enumerate() {
        assert_eq!((shard.pushes, shard.repeats, shard.traffic_bytes), (300, 0, 300 * 12 * shard.rows));
        assert_eq!(shard.skew, shard.rows as f64 / 4.0);
        let shown = |column| {
            let board = cluster.board().read().wait().unwrap();
            board.table("Shards of counts")?.cell(&format!("shard {index}"), column)?.as_number()
        };
        let sizes = [("rows", shard.rows), ("memory", shard.bytes), ("traffic", shard.traffic_bytes), ("pushes", 300)];
        for (column, value) in
            sizes.map(|(column, size)| (column, size as f64)).into_iter().chain([("skew", shard.skew)])
        {
            until(column, || shown(column) == Some(value));
        }
    }
    drop(table);
    cluster.assert_empties();
}

#[test]
fn staleness_counts_the_pushes_of_others_between_a_read_and_a_push() {
    let cluster = Cluster::of(1);
    let table = KeyValueTable::create(&cluster, 1, &counters().with_shards(1).with_trainers(2)).unwrap();
    let (slow, fast) = (table.trainer(0).unwrap(), table.trainer(1).unwrap());
    slow.get(&KEYS).unwrap();
    for trainer in [&fast, &fast, &fast] {
        trainer.get(&KEYS).and_then(|rows| trainer.add(&KEYS, &rows)).unwrap();
    }
    slow.add(&KEYS, &all(1.0)).unwrap();
    let shard = &table.statistics().unwrap()[0];
    assert_eq!((shard.staleness, shard.staleness_max), (0.75, 3));
}

#[test]
fn a_first_value_depends_on_the_seed_and_the_key_alone() {
    let cluster = Cluster::of(2);
    let options = TableOptions::new().with_solver(Solver::Add).with_seed(5);
    let expected = LocalTable::new(5, &options).unwrap().get(&KEYS);
    assert!(expected.iter().all(|&value| value != 0.0));
    assert_ne!(LocalTable::new(5, &options.clone().with_seed(6)).unwrap().get(&KEYS), expected);
    let backwards: Vec<u64> = KEYS.into_iter().rev().collect();
    for shards in [1, 3] {
        let table = KeyValueTable::create(&cluster, 5, &options.clone().with_shards(shards)).unwrap();
        assert_eq!(table.get(&backwards).unwrap(), expected.slice(s![..;-1, ..]));
        table.add(&backwards, &Array2::zeros((8, 5))).unwrap();
        assert_eq!(table.get(&KEYS).unwrap(), expected);
        assert_eq!(table.get(&[]).unwrap().dim(), (0, 5));
    }
    let [one, three] = [1, 3].map(|shards| ArrayTable::create(&cluster, 5_000, &options.clone().with_shards(shards)));
    assert_eq!(one.unwrap().get().unwrap(), three.unwrap().get().unwrap());
}

#[test]
fn first_values_have_the_distribution_asked_for() {
    let keys: Vec<u64> = (0..4_000).collect();
    let draw = |initial| LocalTable::new(5, &TableOptions::new().with_initial(initial)).unwrap().get(&keys);
    let normal = draw(Initial::Normal { mean: 2.0, deviation: 3.0 });
    assert!((normal.mean().unwrap() - 2.0).abs() < 0.1 && (normal.std(0.0) - 3.0).abs() < 0.1);
    let within_one_deviation = normal.iter().filter(|value| (-1.0..5.0).contains(*value)).count();
    assert!((13_400..13_900).contains(&within_one_deviation), "{within_one_deviation}");
    let uniform = draw(Initial::Uniform { low: -3.0, high: -1.0 });
    assert!(uniform.iter().all(|value| (-3.0..-1.0).contains(value)));
    assert!((uniform.std(0.0) - 3f32.sqrt().recip()).abs() < 0.01);
}

#[test]
fn only_a_declared_padding_key_is_special() {
    let cluster = Cluster::of(1);
    let table =
        KeyValueTable::create(&cluster, 1, &counters().with_initial(Initial::Constant(5.0)).with_padding(3)).unwrap();
    table.add(&[0, 3, 0], &[[1.0], [1.0], [1.0]]).unwrap();
    table.set(&[3, 9], &[[2.0], [2.0]]).unwrap();
    assert_eq!(table.get(&[3, 0, 9, 1]).unwrap(), array![[0.0], [7.0], [2.0], [5.0]]);
    assert_eq!(table.rows().unwrap().0, [0, 9]);
}

#[test]
fn requests_can_be_awaited_and_take_arrays_in_any_layout() {
    let cluster = Cluster::of(1);
    let table = KeyValueTable::create(&cluster, 3, &counters()).unwrap();
    let columns = varied((3, 8), 0);
    let both = async {
        let (pushed, read) = (table.add_async(&KEYS, columns.t())?, table.get_async(&KEYS)?);
        pushed.await?;
        read.await
    };
    assert_eq!(tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(both).unwrap(), columns.t());
}

#[test]
fn an_embedding_fetches_ahead_and_stays_right_when_the_keys_change() {
    let cluster = Cluster::of(1);
    let table = KeyValueTable::create(&cluster, 1, &counters()).unwrap();
    table.set(&[1, 2, 3], &[[10.0], [20.0], [30.0]]).unwrap();
    let mut embedding = Embedding::new(table);
    assert_eq!(embedding.get(&[1], &[1, 2]).unwrap(), array![[10.0]]);
    embedding.add(&[1], &[[1.0]]).unwrap();
    assert_eq!(embedding.get(&[1, 2], &[2, 3]).unwrap(), array![[10.0], [20.0]], "these were fetched before the push");
    assert_eq!(embedding.get(&[3, 1], &[3]).unwrap(), array![[30.0], [11.0]]);
    embedding.add(&[3], &[[1.0]]).unwrap();
    embedding.flush().unwrap();
    assert_eq!(embedding.get(&[3], &[]).unwrap(), array![[31.0]]);
}

#[test]
fn an_embeddings_staleness_counts_from_when_its_rows_were_fetched() {
    let cluster = Cluster::of(1);
    for (next_keys, expected) in [(&KEYS[..], (0.75, 1)), (&[], (0.0, 0)), (&[9], (0.0, 0))] {
        let mut embedding = Embedding::new(KeyValueTable::create(&cluster, 1, &counters().with_shards(1)).unwrap());
        for _ in 0..4 {
            embedding.get(&KEYS, next_keys).and_then(|rows| embedding.add(&KEYS, &rows)).unwrap();
        }
        let shard = &embedding.table().statistics().unwrap()[0];
        assert_eq!((shard.staleness, shard.staleness_max), expected, "{next_keys:?}");
    }
}

#[test]
fn a_bad_push_is_refused_whole() {
    let cluster = Cluster::of(1);
    let table = KeyValueTable::create(&cluster, 2, &TableOptions::new().with_shards(2)).unwrap();
    let dense = ArrayTable::create(&cluster, 3_000, &TableOptions::new().with_shards(2)).unwrap();
    let before = (table.get(&KEYS).unwrap(), dense.get().unwrap());
    assert_fails(table.add(&KEYS, &all(1.0)), Invalid, &["8 rows of 1 values", "need 8 rows of 2"]);
    assert_fails(table.add(&KEYS, &varied((7, 2), 0)), Invalid, &["7 rows"]);
    assert_fails(dense.add(&[1.0; 2_999]), Invalid, &["2999 values", "has 3000"]);
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        let (mut rows, mut values) = (varied((8, 2), 0), vec![1.0; 3_000]);
        (rows[(6, 1)], values[2_999]) = (bad, bad);
        assert_fails(table.add(&KEYS, &rows), Invalid, &[&format!("value 1 for key 6 is {bad}")]);
        assert_fails(table.set(&KEYS, &rows), Invalid, &["key 6"]);
        assert_fails(dense.add(&values), Invalid, &["value 2999"]);
    }
    assert_eq!((table.get(&KEYS).unwrap(), dense.get().unwrap()), before);
    assert!(table.rows().unwrap().0.is_empty());
}

#[test]
fn bad_options_name_the_remedy() {
    let cluster = Cluster::of(1);
    assert_fails("lion".parse::<Solver>(), Invalid, &["no solver \"lion\"", "adam, adagrad"]);
    assert_fails(callsheet_tables::solver_setter("lr"), Invalid, &["\"lr\"", "learning_rate"]);
    let new = TableOptions::new;
    for (options, phrase) in [
        (
            new().with_solver(Solver::Sgd).with_solver_options(SolverOptions::new().with_beta1(0.5)),
            "`sgd` has no option `beta1`",
        ),
        (new().with_solver_options(SolverOptions::new().with_beta2(1.0)), "below 1"),
        (new().with_learning_rate(f32::NAN), "`learning_rate` must be finite"),
        (new().with_initial(Initial::Uniform { low: 1.0, high: 1.0 }), "low below high"),
        (new().with_shards(0), "from 1 to 1024 shards"),
        (new().with_trainers(5_000), "at most 1024 trainers"),
        (new().with_consistency(Consistency::Bounded(2)), "needs `trainers`"),
        (new().with_solver(Solver::Average), "needs `trainers`"),
    ] {
        assert_fails(KeyValueTable::create(&cluster, 2, &options), Invalid, &[phrase]);
    }
    for (row_length, phrase) in [(0, "at least one value"), (usize::MAX, "exceed 256 MiB")] {
        assert_fails(KeyValueTable::create(&cluster, row_length, &new()), Invalid, &[phrase]);
    }
    assert_fails(ArrayTable::create(&cluster, 0, &new()), Invalid, &["from 1 to"]);

    let table =
        KeyValueTable::create(&cluster, 1, &counters().with_trainers(1).with_consistency(Consistency::Synchronous))
            .unwrap();
    assert_fails(table.with_solver_options(SolverOptions::new().with_learning_rate(1.0)), Invalid, &["it has none"]);
    assert_fails(table.with_weight(2.0), Invalid, &["`averaged`"]);
    assert_fails(table.add(&KEYS, &all(1.0)), Invalid, &["call `trainer` first"]);
    assert_fails(table.barrier(), Invalid, &["call `trainer` first"]);
    assert_fails(table.trainer(1), Invalid, &["no trainer 1"]);
    let trainer = table.trainer(0).unwrap();
    trainer.leave().unwrap();
    assert_fails(trainer.get(&KEYS), Invalid, &["has left"]);
}

//! Files read by workers, and the `records` command. The formats themselves are tested in their crate.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;

use callsheet::files::records::Plan;
use callsheet::files::{Block, Dataset, ReadOptions, TableReader, TableWriter};
use callsheet::ndarray::Array2;
use callsheet::prelude::*;
use callsheet::{ErrorKind, Result};
use rustix::process::Signal;
use serde_json::json;

use crate::program::Site;
use crate::support::{Cluster, assert_fails, assert_says, signal};

const ROWS: usize = 12_000;

/// Three ranges long, with a line break in every row.
fn quoted_rows() -> String {
    let mut text = "x,remark\n".to_owned();
    (0..ROWS)
        .for_each(|row| writeln!(text, "{row},\"one line, and\n{row},\"\"another\"\" that is like a row\"").unwrap());
    text
}

fn blocks(table: &Dataset) -> Vec<Block> {
    table.blocks().collect::<Result<_>>().unwrap()
}

fn local_blocks(path: &Path, options: &ReadOptions) -> Vec<Block> {
    TableReader::open(path, options).unwrap().collect::<Result<_>>().unwrap()
}

fn is_sent(table: &Dataset) -> bool {
    table.schema().notes.iter().any(|note| note.contains("sent to the workers"))
}

#[callsheet::task]
fn count_rows(block: &Block) -> usize {
    block.rows()
}

#[callsheet::task]
fn count_samples(plan: Plan, trainer: usize) -> Result<usize> {
    plan.feed(trainer, 2)?.map(|batch| Ok(batch?.samples())).sum()
}

#[test]
fn blocks_are_the_same_whoever_reads_them() {
    let (site, cluster) = (Site::new(), Cluster::of(2));
    fs::write(site.path("t.csv"), quoted_rows()).unwrap();
    let mut matrix = "%%MatrixMarket matrix array real general\n8000 4\n".to_owned();
    (0..32_000).for_each(|entry| writeln!(matrix, "{entry:032}").unwrap());
    fs::write(site.path("t.mtx"), matrix).unwrap();
    for name in ["t.csv.gz", "t.npy"] {
        let mut writer = TableWriter::create(site.path(name), &["a", "b"]).unwrap();
        writer.write(Array2::from_shape_fn((ROWS, 2), |(row, column)| (row + column) as f64 / 7.0).view()).unwrap();
        writer.finish().unwrap();
    }
    for name in ["t.csv", "t.mtx", "t.csv.gz", "t.npy"] {
        let options = ReadOptions::new().with_block_rows(1_500);
        let expected = local_blocks(&site.path(name), &options);
        let shared = Dataset::read(&cluster, site.path(name), &options).unwrap();
        assert!(!is_sent(&shared) && blocks(&shared) == expected, "{name}");

        // In the workers this path leads nowhere.
        let descriptor = rustix::io::fcntl_dupfd_cloexec(File::open(site.path(name)).unwrap(), 900).unwrap();
        let private = Dataset::read(&cluster, format!("/proc/self/fd/{}", descriptor.as_raw_fd()), &options).unwrap();
        assert!(is_sent(&private) && blocks(&private) == expected, "{name}");
    }
}

#[test]
fn blocks_are_read_again_when_their_worker_dies() {
    let (site, cluster) = (Site::new(), Cluster::of(2));
    fs::write(site.path("t.csv"), quoted_rows()).unwrap();
    let mut streamed = ReadOptions::new();
    streamed.stream = true;
    let tables = [ReadOptions::new(), streamed].map(|options| {
        let table = Dataset::read(&cluster, site.path("t.csv"), &options).unwrap().persist().unwrap();
        assert_eq!(table.block_count(), 3);
        table
    });
    let fullest = crate::support::eventually("a worker reports blocks", || {
        cluster
            .now()
            .workers
            .into_iter()
            .filter(|worker| worker.stored_bytes > 0)
            .max_by_key(|worker| worker.stored_bytes)
    });
    signal(fullest.pid, Signal::KILL);
    for table in tables {
        assert_eq!(cluster.gather(table.map(count_rows, ())).unwrap().iter().sum::<usize>(), ROWS);
    }
}

#[test]
fn a_bad_cell_and_a_changed_file_come_out_of_the_futures() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    fs::write(site.path("t.csv"), quoted_rows() + "oops,last\n").unwrap();
    let table = Dataset::read(&cluster, site.path("t.csv"), &ReadOptions::new()).unwrap();
    assert_fails(table.persist(), ErrorKind::Invalid, &["t.csv, line 24002, column 1 (`x`): `oops` is not a number"]);
    fs::write(site.path("t.csv"), quoted_rows()).unwrap();
    assert_fails(table.persist(), ErrorKind::Invalid, &["t.csv has changed since it was opened"]);
}

#[test]
fn a_block_array_becomes_rows() {
    let cluster = Cluster::of(1);
    let array = cluster.random((5, 4), (3, 3));
    let rows = blocks(&Dataset::from_array(&cluster, &array).unwrap());
    assert_eq!(rows.iter().map(Block::rows).collect::<Vec<_>>(), [3, 2]);
    assert!(rows.iter().flat_map(|block| block.to_dense().into_owned()).eq(array.to_local().unwrap()));
}

#[test]
fn a_converted_table_is_described_and_fed_to_tasks() {
    let (site, cluster) = (Site::new(), Cluster::of(2));
    let [table, records] = ["t.libsvm", "t.records"].map(|name| site.path(name).to_str().unwrap().to_owned());
    fs::write(&table, "+1 1:0.5 3:2\n-1 2:1\n-1 3:1\n").unwrap();
    assert_says(site.run(&["records", "convert", &table, &records]).succeeds(), &["3 samples", "indices", "[*]"]);
    let described = site.run(&["records", "inspect", &records, "--json"]).json();
    assert_eq!([&described["samples"], &described["fields"][2]["name"]], [&json!(3), &json!("target")]);
    let plan = Plan::new([&records]).with_epochs(10).with_shuffle(1);
    assert_eq!(cluster.gather(cluster.map(count_samples, [(&plan, 0), (&plan, 1)])).unwrap(), [10, 20]);

    site.run(&["records", "convert", &table, &table]).fails(&["t.libsvm"]);
    site.run(&["records", "inspect", &table]).fails(&["it is not a record file"]);
    File::options().write(true).open(&records).unwrap().set_len(40).unwrap();
    site.run(&["records", "inspect", &records]).fails(&["t.records", "byte 40"]);
}

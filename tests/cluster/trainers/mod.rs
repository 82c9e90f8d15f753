//! The models that are trained against tables, as commands.

mod classes;
mod ratings;

use std::fs;

use serde_json::Value;

use crate::program::{Process, Site};
use crate::support::Cluster;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

struct Lab {
    site: Site,
    cluster: Cluster,
}

impl Lab {
    fn new() -> Self {
        Self { site: Site::new(), cluster: Cluster::of(2) }
    }

    fn write(&self, name: &str, lines: impl IntoIterator<Item = String>) {
        fs::write(self.site.path(name), lines.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    }

    fn run(&self, line: &str) -> Process {
        self.site.run_on(self.cluster.processes.scheduler_file(), &line.split(' ').collect::<Vec<_>>())
    }

    fn copy_fixture(&self, name: &str) {
        fs::copy(format!("{FIXTURES}/{name}"), self.site.path(name)).unwrap();
    }
}

#[track_caller]
fn number(figures: &Value, key: &str) -> f64 {
    figures[key].as_f64().unwrap()
}

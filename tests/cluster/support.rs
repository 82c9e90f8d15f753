//! Starts clusters, and waits on conditions.

use std::ops::Deref;
use std::time::{Duration, Instant};

use callsheet::LocalClusterBuilder;
use callsheet::prelude::*;

/// Far above what any step needs; it only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A local cluster with a client, which it dereferences to.
pub struct Cluster {
    pub client: Client,
    pub processes: LocalCluster,
}

impl Cluster {
    /// Workers of one thread, named `worker-0` and so on.
    pub fn of(workers: u32) -> Self {
        Self::from(builder().workers(workers))
    }
}

impl From<LocalClusterBuilder> for Cluster {
    fn from(builder: LocalClusterBuilder) -> Self {
        let processes = builder.start().unwrap();
        Self { client: processes.client().unwrap(), processes }
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub fn builder() -> LocalClusterBuilder {
    let arguments = ["--exact", "entry_point", "--nocapture", "--quiet"];
    LocalCluster::builder().threads_per_worker(1).command(std::env::current_exe().unwrap(), arguments)
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

//! Workers keep to what a batch system gives them: cores, memory, GPUs and time.

use callsheet::Result;
use callsheet::prelude::*;
use rustix::process::Signal;

use crate::fixtures::{Gate, MB, length, occupy};
use crate::program::{Process, Site, is_running};
use crate::support::{Cluster, assert_says, builder, signal, until};

const GPUS: &str = "CUDA_VISIBLE_DEVICES";

/// Returns once `company` such tasks have begun, so that they hold their GPUs at the same time.
#[callsheet::task]
fn visible_gpus(gate: Handle<Gate>, company: usize) -> Result<String> {
    Handle::repeatable(&gate).note(String::new()).wait()?;
    gate.notes(company).wait()?;
    Ok(std::env::var(GPUS).unwrap())
}

struct Trainer;

#[callsheet::actor]
impl Trainer {
    fn new() -> Self {
        Self
    }

    fn gpus(&self) -> String {
        std::env::var(GPUS).unwrap()
    }

    fn pid(&self) -> u32 {
        std::process::id()
    }
}

#[test]
fn each_executor_sees_only_its_own_gpus() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_threads_per_worker(4).with_env(GPUS, "3,5,7"));
    assert_eq!(cluster.worker("worker-0").resources["GPU"], 3.0);
    let together = |amount, count: usize| {
        let (client, gate) =
            (cluster.with_resource("GPU", amount).with_isolation(amount == 0.0), Gate::spawn(&cluster));
        let gate = gate.unwrap();
        let mut seen = cluster.gather(client.map(visible_gpus, vec![(&gate, count); count])).unwrap();
        seen.sort();
        seen
    };
    assert_eq!(together(1.0, 3), ["3", "5", "7"]);
    assert_eq!(together(0.5, 3), ["3", "3", "5"]);
    assert_eq!(together(0.0, 1), [""]);
    let trainer = Trainer::spawn(&cluster.with_resource("GPU", 1.0)).unwrap();
    assert_eq!(trainer.gpus().wait().unwrap(), "3");
    assert_eq!(together(2.0, 1), ["5,7"]);
    cluster.kill(&trainer);
    assert_eq!(together(3.0, 1), ["3,5,7"]);
}

#[test]
fn workers_of_one_machine_divide_its_gpus() {
    let cluster = Cluster::from(builder().with_n_workers(2).with_env(GPUS, "3,5,7"));
    let trainer = Trainer::spawn(&cluster.on("worker-1").with_resource("GPU", 1.0)).unwrap();
    assert_eq!(trainer.gpus().wait().unwrap(), "5");
    let (site, file) = (Site::new(), cluster.processes.scheduler_file());
    let mut pair = site.callsheet(&["worker", "--nworkers=2", "--name=w", "--scheduler-file", file.to_str().unwrap()]);
    let _pair = Process::start(pair.env(GPUS, "0,1,2,-1,4"));
    cluster.workers_joined(4).wait().unwrap();
    let counts = ["worker-0", "worker-1", "w-0", "w-1"].map(|name| cluster.worker(name).resources["GPU"]);
    assert_eq!(counts, [2.0, 1.0, 2.0, 1.0]);
}

#[test]
fn a_worker_obeys_its_slurm_allocation() {
    let (site, cluster) = (Site::new(), Cluster::of(0));
    let file = cluster.processes.scheduler_file().to_str().unwrap();
    for (name, variables, mebibytes) in [
        ("job", [("SLURM_CPUS_ON_NODE", "1"), ("SLURM_CPUS_PER_TASK", "1"), ("SLURM_MEM_PER_NODE", "600")], 600),
        ("task", [("SLURM_CPUS_ON_NODE", "2"), ("SLURM_CPUS_PER_TASK", "1"), ("SLURM_MEM_PER_NODE", "600")], 300),
        ("core", [("SLURM_CPUS_ON_NODE", "1"), ("SLURM_MEM_PER_NODE", "0"), ("SLURM_MEM_PER_CPU", "400")], 400),
    ] {
        let _process =
            Process::start(site.callsheet(&["worker", "--name", name, "--scheduler-file", file]).envs(variables));
        until("it has joined", || cluster.now().workers.iter().any(|worker| worker.name == name));
        let worker = cluster.worker(name);
        assert_eq!((worker.threads, worker.memory_limit), (1, mebibytes << 20), "{name}");
    }
}

#[test]
fn at_the_end_of_its_lifetime_a_worker_drains() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    let worker = site.linked_worker(cluster.processes.scheduler_file(), "--lifetime=5");
    cluster.workers_joined(2).wait().unwrap();
    let (name, gate) = (cluster.now().workers[1].name.clone(), Gate::spawn(&cluster.on("worker-0")).unwrap());
    let (data, running) = (cluster.on(&name).scatter(vec![1u8; MB]), cluster.on(&name).submit(occupy, &gate));
    until("it is retiring", || cluster.worker(&name).state == "retiring");
    gate.open().wait().unwrap();
    // Waiting for its status closes its input, which would end it at once.
    until("it has left", || !is_running(worker.pid()));
    worker.succeeds();
    assert_eq!((cluster.submit(length, &data).wait().unwrap(), running.wait().unwrap()), (MB as u64, 0));
    assert_eq!(gate.notes(0).wait().unwrap().len(), 1);
}

#[test]
fn in_a_slurm_job_executors_leave_sigterm_to_their_worker() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_env("SLURM_JOB_ID", "1"));
    let trainer = Trainer::spawn(&cluster.with_isolation(true)).unwrap();
    let executor = trainer.pid().wait().unwrap();
    signal(executor, Signal::TERM);
    assert_eq!(trainer.pid().wait().unwrap(), executor);
}

#[test]
fn a_job_script_has_options_as_text_and_drains_before_the_wall_time() {
    let site = Site::new();
    let up = |flags: &[&str]| site.run(&[&["up", "slurm", "--dry-run"], flags].concat());
    let script = up(&["--walltime=1-0", "--queue=a;b", "--worker-option=--local-directory=$HOME's"]).succeeds();
    assert_says(script, &["'--partition=a;b'", "--time=1440", "--lifetime=86330", r"'--local-directory=$HOME'\''s'"]);
    up(&["--walltime=1"]).fails(&["raise --walltime"]);
    up(&["--jobs=3", "--max-jobs=2"]).fails(&["minimum of 3"]);
    up(&["--worker-option=--nworkers=2"]).fails(&["--nworkers", "--processes"]);
    site.run(&["up", "ssh", "--", "-oProxyCommand=true"]).fails(&["[USER@]HOST"]);
    site.run(&["down"]).fails(&["has started no cluster"]);
}

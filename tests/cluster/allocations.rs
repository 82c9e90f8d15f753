//! Workers keep to what a batch system gives them: cores, memory, GPUs and time.

use std::time::Instant;

use callsheet::Result;
use callsheet::prelude::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::dashboard_support::Api;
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

#[callsheet::task]
fn process_id() -> u32 {
    std::process::id()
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
fn a_worker_that_gets_no_gpu_hides_the_others() {
    let cluster = Cluster::from(builder().with_n_workers(2).with_env(GPUS, "3"));
    for worker in ["worker-0", "worker-1"] {
        assert_eq!(Trainer::spawn(&cluster.on(worker).with_isolation(true)).unwrap().gpus().wait().unwrap(), "");
    }
}

#[test]
fn the_tasks_of_one_srun_divide_their_node() {
    let (site, cluster) = (Site::new(), Cluster::of(0));
    let mut command =
        site.callsheet(&["worker", "--scheduler-file", cluster.processes.scheduler_file().to_str().unwrap()]);
    command.envs([("SLURM_STEP_TASKS_PER_NODE", "1,4"), ("SLURM_NODEID", "1"), ("SLURM_LOCALID", "2")]);
    let _worker =
        Process::start(command.envs([("SLURM_CPUS_ON_NODE", "4"), ("SLURM_MEM_PER_NODE", "2000"), (GPUS, "0,1,2,3")]));
    cluster.workers_joined(1).wait().unwrap();
    let worker = &cluster.now().workers[0];
    assert_eq!((worker.threads, worker.memory_limit, worker.resources["GPU"]), (1, 500 << 20, 1.0));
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
fn when_every_process_gets_sigterm_the_worker_drains() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    let file = cluster.processes.scheduler_file().to_str().unwrap();
    let mut command = site.linked(&["worker", "--nworkers=1", "--nthreads=1", "--scheduler-file", file]);
    let parent = Process::start(command.env("CALLSHEET_LOG", "info"));
    cluster.workers_joined(2).wait().unwrap();
    let (worker, gate) = (cluster.now().workers[1].clone(), Gate::spawn(&cluster.on("worker-0")).unwrap());
    let there = cluster.on(&worker.name).with_isolation(true);
    let (executor, data) = (there.submit(process_id, ()).wait().unwrap(), there.scatter(vec![1u8; MB]));
    cluster.wait([&data]).unwrap();
    let running = there.submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    [executor, worker.pid].into_iter().for_each(|pid| signal(pid, Signal::TERM));
    until("it is retiring", || cluster.worker(&worker.name).state == "retiring");
    // The parent passes its own on, so that the worker gets two.
    signal(parent.pid(), Signal::TERM);
    parent.logs(&["still retiring"]);
    gate.open().wait().unwrap();
    until("it has left", || !is_running(parent.pid()));
    parent.succeeds();
    assert_eq!((cluster.submit(length, &data).wait().unwrap(), running.wait().unwrap()), (MB as u64, 0));
    assert_eq!(gate.notes(0).wait().unwrap().len(), 1);
}

#[test]
fn a_later_sigterm_stops_a_draining_worker() {
    let cluster = Cluster::of(2);
    let (worker, gate) = (cluster.worker("worker-1"), Gate::spawn(&cluster.on("worker-0")).unwrap());
    let _running = cluster.on("worker-1").submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    let (began, pid) = (Instant::now(), Pid::from_raw(worker.pid as i32).unwrap());
    until("it has left", || kill_process(pid, Signal::TERM).is_err() || !is_running(worker.pid));
    assert!(began.elapsed().as_secs() < 30, "it has waited for its --drain-timeout");
}

#[test]
fn a_warning_of_preemption_ends_no_process() {
    let cluster = Cluster::of(1);
    let trainer = Trainer::spawn(&cluster.with_isolation(true)).unwrap();
    let pids = || [trainer.pid().wait().unwrap(), cluster.worker("worker-0").pid, cluster.now().scheduler_pid];
    let before = pids();
    for warning in [Signal::USR1, Signal::USR2] {
        before.into_iter().for_each(|pid| signal(pid, warning));
        assert_eq!(pids(), before);
    }
}

#[test]
fn a_cluster_grows_for_a_group_and_for_tasks_behind_it() {
    let cluster = Cluster::from(builder().with_n_workers(0).with_threads_per_worker(3));
    cluster.processes.adapt(0, 8).unwrap();
    let group = cluster.group(3).with_threads(2).spawn(Trainer::spawn).unwrap();
    cluster.gather(group.call(|member| member.pid())).unwrap();
    assert_eq!(cluster.now().workers.len(), 3);
    let gate = Gate::spawn(&cluster).unwrap();
    let _tasks = cluster.map(occupy, [&gate; 6]);
    gate.notes(6).wait().unwrap();
    assert_says(Api::of(&cluster).request("GET", "/metrics").1, &["callsheet_wanted_workers 4\n"]);
}

#[test]
fn a_job_script_has_options_as_text_and_drains_before_the_wall_time() {
    let site = Site::new();
    let up = |flags: &[&str]| site.run(&[&["up", "slurm", "--dry-run"], flags].concat());
    let script = up(&["--walltime=1-0", "--queue=a;b", "--worker-option=--local-directory=$HOME's"]).succeeds();
    assert_says(script, &["'--partition=a;b'", "--time=1440", "--lifetime=86330", r"'--local-directory=$HOME'\''s'"]);
    assert_says(up(&["--sbatch-option=-t2:00:00"]).succeeds(), &["--time=120", "--lifetime=7130"]);
    up(&["--sbatch-option=--time=soon"]).fails(&["--time cannot be `soon`"]);
    up(&["--sbatch-option=--clusters=a,b"]).fails(&["one name"]);
    up(&["--walltime=1"]).fails(&["raise --walltime"]);
    up(&["--jobs=3", "--max-jobs=2"]).fails(&["minimum of 3"]);
    up(&["--worker-option=--nworkers=2"]).fails(&["--nworkers", "--processes"]);
    site.run(&["up", "ssh", "--", "-oProxyCommand=true"]).fails(&["[USER@]HOST"]);
    site.run(&["down"]).fails(&["has started no cluster"]);
}

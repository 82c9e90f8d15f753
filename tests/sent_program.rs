//! A user's program on stock daemons, which have none of its code. It needs a `main` of its own, so it has no harness.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use callsheet::prelude::*;

const GUEST: &str = "--as-guest";
/// The second build is a copy of this one in which the last letter, and the build id, differ.
static EDITION: [u8; 24] = *b"this program's edition A";

#[callsheet::task]
fn edition(lines: u32) -> char {
    (0..lines).for_each(|line| println!("line {line} of the guest"));
    eprint!("no line break");
    char::from(std::hint::black_box(&EDITION)[23])
}

struct Tally(u64);

#[callsheet::actor]
impl Tally {
    fn new() -> Self {
        Self(0)
    }

    fn add(&mut self, amount: u64) -> u64 {
        self.0 += amount;
        self.0
    }
}

#[callsheet::task]
fn count_rows(block: ArrayView2<f64>, tally: Handle<Tally>) {
    tally.add(block.nrows() as u64);
}

fn own_tasks_and_actors_run_beside_library_ones(cluster: &LocalCluster) {
    let client = cluster.client().unwrap();
    let tally = Tally::spawn(&client).unwrap();
    let x = client.random((2_000, 300), (500, 300));
    x.map_blocks(count_rows, &tally).wait().unwrap();
    x.persist().unwrap().map_blocks(count_rows, &tally).wait().unwrap();
    assert_eq!(tally.add(0).wait().unwrap(), 4_000);
}

/// Runs a program as a client, and returns its standard output and standard error.
fn visit(program: &Path, cluster: &LocalCluster, lines: u32) -> (String, String) {
    let mut command = Command::new(program);
    let output = command
        .args([GUEST, &lines.to_string()])
        .env("CALLSHEET_SCHEDULER_FILE", cluster.scheduler_file())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn two_builds_share_a_cluster_and_each_sees_its_own_output(cluster: &LocalCluster) {
    let mut bytes = std::fs::read("/proc/self/exe").unwrap();
    for (marker, changed) in [(buildid::build_id().unwrap(), 0), (&std::hint::black_box(&EDITION)[..], 23)] {
        let found: Vec<_> = memchr::memmem::find_iter(&bytes, marker).collect();
        found.into_iter().for_each(|at| bytes[at + changed] = bytes[at + changed].wrapping_add(1));
    }
    let folder = tempfile::tempdir().unwrap();
    let second = folder.path().join("second-build");
    std::fs::write(&second, bytes).unwrap();
    std::fs::set_permissions(&second, PermissionsExt::from_mode(0o700)).unwrap();
    for (program, expected) in [(std::env::current_exe().unwrap(), "A"), (second, "B")] {
        let (output, errors) = visit(&program, cluster, 2);
        let lines: Vec<_> = output.lines().collect();
        assert!(lines[0].starts_with("[edition ") && lines[1].ends_with("] line 1 of the guest"), "{output}");
        assert_eq!(lines[2..], [expected]);
        assert!(errors.trim_end().ends_with("] no line break"), "{errors}");
    }
}

fn a_flood_of_output_is_cut_with_a_count(cluster: &LocalCluster) {
    let (output, _) = visit(&std::env::current_exe().unwrap(), cluster, 200_000);
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines.last(), Some(&"A"), "no output comes after the result");
    assert!(output.contains("bytes of output were cut]"), "no count in {} lines", lines.len());
    assert!(lines.len() < 150_000, "{} lines", lines.len());
}

#[callsheet::main]
fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, flag, lines] = &arguments[..]
        && flag == GUEST
    {
        let client = Client::from_env().unwrap();
        return println!("{}", client.submit(edition, lines.parse::<u32>().unwrap()).wait().unwrap());
    }
    if arguments.iter().any(|flag| flag == "--list") {
        return;
    }
    let stock =
        LocalCluster::builder().with_threads_per_worker(1).with_command(env!("CARGO_BIN_EXE_callsheet"), [""; 0]);
    let cluster = stock.start().unwrap();
    let tests = [
        own_tasks_and_actors_run_beside_library_ones,
        two_builds_share_a_cluster_and_each_sees_its_own_output,
        a_flood_of_output_is_cut_with_a_count,
    ];
    tests.iter().for_each(|test| test(&cluster));
    println!("test result: ok. {} passed; 0 failed", tests.len());
}

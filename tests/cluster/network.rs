//! Hosts for the tests: network namespaces around a bridge, all inside a namespace that the test makes for itself.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::net::{AddressFamily, RecvFlags, SocketType, eth};

use crate::dashboard_support::say_skipped;
use crate::program::Process;
use crate::support::{assert_says, until};

const IN_NAMESPACE: &str = "CALLSHEET_TEST_IN_NAMESPACE";
const OWN_NETWORK: [&str; 5] = ["--user", "--map-root-user", "--net", "sh", "-c"];

/// Runs the calling test again in a network of its own, and says whether this is that run.
///
/// `needs` is a script that must work there.
pub fn is_in_own_network(needs: &str) -> bool {
    if std::env::var_os(IN_NAMESPACE).is_some() {
        shell("ip link set lo up");
        return true;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    if Command::new("unshare").args(OWN_NETWORK).arg(needs).output().is_ok_and(|it| it.status.success()) {
        let mut command = Command::new("unshare");
        command.args(OWN_NETWORK).arg(r#"exec "$0" "$@""#).arg(std::env::current_exe().unwrap());
        let copy = Process::start(command.args(["--exact", &test, "--nocapture"]).env(IN_NAMESPACE, "1"));
        assert_says(copy.succeeds(), &["1 passed"]);
    } else {
        say_skipped(&format!("{test}, which needs user namespaces, and `{needs}` to work in one"));
    }
    false
}

#[track_caller]
pub fn shell(script: &str) -> String {
    Process::start(Command::new("sh").args(["-ec", script])).succeeds()
}

/// It has the addresses 10.9.0.N and fd09::N. The test itself is at 10.9.0.254.
pub struct Host {
    namespace: File,
    _holder: Process,
}

pub fn hosts<const N: usize>() -> [Host; N] {
    shell("ip link add switch type bridge; ip link set switch up; ip address add 10.9.0.254/24 dev switch");
    shell("ip address add fd09::fe/64 dev switch nodad");
    std::array::from_fn(|index| Host::new(index + 1))
}

impl Host {
    fn new(number: usize) -> Self {
        let holder = Process::start(Command::new("unshare").args(["--net", "cat"]));
        let path = format!("/proc/{}/ns/net", holder.pid());
        until("it has its namespace", || fs::read_link(&path).ok() != fs::read_link("/proc/self/ns/net").ok());
        shell(&format!("ip link add port{number} type veth peer name eth0 netns {}", holder.pid()));
        shell(&format!("ip link set port{number} master switch up"));
        let host = Self { namespace: File::open(path).unwrap(), _holder: holder };
        host.shell(&format!(
            "ip address add 10.9.0.{number}/24 dev eth0; ip address add fd09::{number}/64 dev eth0 nodad"
        ));
        host.shell("ip link set lo up; ip link set eth0 up");
        host
    }

    /// Has the command run on this host.
    pub fn take<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let namespace = self.namespace.as_raw_fd();
        // SAFETY: it makes one system call, on a descriptor that stays open for as long as the host is used.
        unsafe {
            command.pre_exec(move || match libc::setns(namespace, libc::CLONE_NEWNET) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        }
    }

    pub fn start(&self, mut command: Command) -> Process {
        Process::start(self.take(&mut command))
    }

    #[track_caller]
    pub fn shell(&self, script: &str) {
        Process::start(self.take(Command::new("sh").args(["-ec", script]))).succeeds();
    }

    /// Replaces the rule by which it drops arriving packets, such as `ip saddr 10.9.0.2`.
    pub fn drop_packets(&self, rule: Option<&str>) {
        let rule = rule.map(|rule| format!("{rule} drop;")).unwrap_or_default();
        self.shell(&format!(
            "nft 'flush ruleset; table inet faults {{ chain in {{ type filter hook input priority 0; {rule} }}; }}'"
        ));
    }
}

/// Counts the bytes that cross the bridge, and the packets that have some text in them.
pub struct Capture(Arc<[AtomicU64; 2]>);

impl Capture {
    pub fn start(text: &'static str) -> Self {
        let socket: OwnedFd = rustix::net::socket(AddressFamily::PACKET, SocketType::RAW, Some(eth::ALL)).unwrap();
        let counts = Arc::new([0, 0].map(AtomicU64::new));
        let shared = Arc::downgrade(&counts);
        std::thread::spawn(move || {
            let mut packet = vec![0; 1 << 17];
            while let (Ok((length, _)), Some(counts)) =
                (rustix::net::recv(&socket, &mut packet[..], RecvFlags::empty()), shared.upgrade())
            {
                counts[1].fetch_add(
                    memchr::memmem::find(&packet[..length], text.as_bytes()).is_some().into(),
                    Ordering::SeqCst,
                );
                counts[0].fetch_add(length as u64, Ordering::SeqCst);
            }
        });
        Self(counts)
    }

    pub fn bytes(&self) -> u64 {
        self.0[0].load(Ordering::SeqCst)
    }

    pub fn sightings(&self) -> u64 {
        self.0[1].load(Ordering::SeqCst)
    }
}

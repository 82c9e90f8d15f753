//! Starts and stops daemons through the user's own `ssh`, so that its keys, agents and configuration apply.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use callsheet_protocol::connection_file::ConnectionFile;
use serde::{Deserialize, Serialize};

use super::agent::{Action, REPLY_MARK, Reply, Request};
use super::detached::SCHEDULER;
use super::{decode, encode, last_lines, quote};
use crate::launch::LaunchCommand;
use crate::{Error, ErrorKind, Result};

/// By default an `sshd`, such as a jump host's, begins to refuse at ten logins under way.
const LOGINS_AT_ONCE: usize = 8;
/// They follow the user's options, and `ssh` takes the first value that it finds.
const DEFAULTS: [&str; 4] = ["-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=15"];
/// A login without a terminal often lacks the `PATH` of cargo or of a virtual environment.
const SAME_PATH_OR_ANY: &str = r#"if [ -x "$0" ]; then exec "$0" "$@"; else exec callsheet host-agent; fi"#;
const SSH_FAILED: i32 = 255;
const NO_SUCH_PROGRAM: i32 = 127;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hosts {
    pub ssh_options: Vec<String>,
    /// The shell command that starts the agent.
    pub remote_command: String,
    pub scheduler: String,
    pub workers: Vec<String>,
}

/// `ssh` would take a leading dash for an option, and may paste the name into a proxy's shell command.
pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@:".contains(c);
    let is_fine = (1..=190).contains(&text.len())
        && text.chars().all(is_plain)
        && text.split('@').all(|part| !part.is_empty() && !part.starts_with('-'));
    is_fine.then(|| text.to_owned()).ok_or("expected [USER@]HOST, of letters, digits and - _ . :")
}

/// The command that starts the agent with these words, or else with this program's own.
pub fn remote_command(chosen: Option<Vec<String>>) -> Result<String> {
    let mut words = match chosen {
        Some(words) => words,
        None => [["sh", "-c", SAME_PATH_OR_ANY].map(str::to_owned).to_vec(), LaunchCommand::shell_words()?].concat(),
    };
    // A login starts in the home folder.
    words[0] = words[0].strip_prefix("~/").map_or(words[0].clone(), |rest| format!("./{rest}"));
    Ok(quote(words.iter().map(String::as_str).chain(["host-agent"])))
}

impl Hosts {
    /// Returns when every worker has joined, with the cluster and the folder of the scheduler's log.
    pub fn start(
        &self,
        id: &str,
        scheduler_flags: &[String],
        worker_flags: &[String],
        count: u32,
    ) -> Result<(ConnectionFile, PathBuf)> {
        let reply =
            self.ask(&self.scheduler, id, SCHEDULER, Action::StartScheduler { flags: scheduler_flags.to_vec() })?;
        let cluster = reply.cluster.ok_or_else(|| Error::other("the scheduler's host sent no connection file"))?;
        self.on_workers(id, |index| Action::StartWorkers {
            flags: worker_flags.to_vec(),
            name: self.worker_name(index),
            count,
            cluster: Box::new(cluster.clone()),
        })?;
        Ok((cluster, reply.folder))
    }

    /// The scheduler goes first, so that its workers leave without handing anything over.
    pub fn stop(&self, id: &str) -> Result<()> {
        let scheduler = self.ask(&self.scheduler, id, SCHEDULER, Action::Stop).map(drop);
        all_or_errors(vec![scheduler, self.on_workers(id, |_| Action::Stop)])
    }

    /// A host that is listed again is numbered.
    fn worker_name(&self, index: usize) -> String {
        let bare = |host: &'_ String| host.rsplit('@').next().unwrap_or_default().to_owned();
        let name = bare(&self.workers[index]);
        match self.workers[..index].iter().filter(|earlier| bare(earlier) == name).count() {
            0 => name,
            earlier => format!("{name}+{earlier}"),
        }
    }

    fn on_workers(&self, id: &str, action: impl Fn(usize) -> Action + Sync) -> Result<()> {
        let ask =
            |index: usize| self.ask(&self.workers[index], id, &format!("worker-{index}"), action(index)).map(drop);
        let lane = |first| (first..self.workers.len()).step_by(LOGINS_AT_ONCE).map(&ask).collect::<Vec<_>>();
        all_or_errors(std::thread::scope(|scope| {
            let lanes: Vec<_> = (0..LOGINS_AT_ONCE).map(|first| scope.spawn(move || lane(first))).collect();
            lanes
                .into_iter()
                .flat_map(|lane| lane.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        }))
    }

    fn ask(&self, host: &str, id: &str, role: &str, action: Action) -> Result<Reply> {
        let request = encode(&Request { id: id.to_owned(), role: role.to_owned(), action })?;
        let mut ssh = Command::new("ssh");
        ssh.args(&self.ssh_options).args(DEFAULTS).args(["--", host, &self.remote_command]);
        let mut child =
            ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(|error| {
                Error::new(ErrorKind::NotFound, format!("cannot run ssh ({error}); install OpenSSH's client"))
            })?;
        // If it has ended already, its status says why.
        if let Some(mut input) = child.stdin.take() {
            let _ = input.write_all(request.as_bytes());
        }
        let answer = child.wait_with_output()?;
        if let Some((_, reply)) = String::from_utf8_lossy(&answer.stdout).rsplit_once(REPLY_MARK) {
            let reply = reply.lines().next().unwrap_or_default();
            return decode(reply.as_bytes()).map_err(|error| error.context(format!("{host}: cannot read the reply")));
        }
        let lines = last_lines(&answer.stderr);
        let message = match answer.status.code() {
            Some(SSH_FAILED) => format!("{lines}\n  `ssh {host} true` must work without asking anything"),
            Some(NO_SUCH_PROGRAM) => format!("{lines}\n  install callsheet there, or name it with --remote-program"),
            _ if lines.is_empty() => format!("there was no reply ({}); check --remote-program", answer.status),
            _ => lines.strip_prefix("error: ").unwrap_or(&lines).to_owned(),
        };
        Err(Error::new(ErrorKind::Connection, format!("{host}: {message}")))
    }
}

fn all_or_errors(outcomes: Vec<Result<()>>) -> Result<()> {
    let mut errors: Vec<_> = outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.to_string())).collect();
    errors.dedup();
    if errors.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::Connection, errors.join("\n"))) }
}

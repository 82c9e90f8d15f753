//! Ways to break a cluster, and an actor whose history shows any loss, repeat or disorder.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use callsheet::Result;
use callsheet::prelude::*;
use callsheet::telemetry::ActorStatus;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::support::{Cluster, eventually, signal, until};

#[derive(Serialize, Deserialize)]
pub struct Diary(Vec<(u32, u32)>);

#[callsheet::actor]
impl Diary {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Returns how many entries there are now.
    pub fn write(&mut self, author: u32, number: u32) -> usize {
        self.0.push((author, number));
        self.0.len()
    }

    pub fn length(&self) -> usize {
        self.0.len()
    }

    pub fn read(&self) -> Vec<(u32, u32)> {
        self.0.clone()
    }

    pub fn reach(&self, length: usize) -> Answer<()> {
        if self.0.len() >= length { Answer::Ready(()) } else { Answer::NotYet }
    }

    /// Takes the newest entry, once there is one.
    pub fn tear_out(&mut self) -> Answer<(u32, u32)> {
        self.0.pop().map_or(Answer::NotYet, Answer::Ready)
    }

    pub fn abort(&mut self) {
        std::process::abort();
    }
}

/// Writes without waiting.
#[callsheet::task]
pub fn scribble(diary: Handle<Diary>, author: u32, count: u32) {
    (0..count).for_each(|number| drop(diary.write(author, number)));
}

#[track_caller]
pub fn assert_each_in_order(diary: &Handle<Diary>, authors: u32, count: u32) {
    let entries = diary.read().wait().unwrap();
    for author in 0..authors {
        let own = entries.iter().filter(|entry| entry.0 == author).map(|entry| entry.1);
        assert!(own.eq(0..count), "the entries of author {author} are not each there once and in order");
    }
}

impl Cluster {
    /// The status of the cluster's one diary, once it is alive and, if it is durable, has a backup.
    pub fn diary(&self) -> ActorStatus {
        let is_safe = |actor: &ActorStatus| {
            actor.state == "alive" && (actor.backup.is_some() || actor.durability == Durability::Plain)
        };
        eventually("the actor is safe", || {
            self.now().actors.into_iter().find(|actor| actor.type_name == "Diary" && is_safe(actor))
        })
    }

    /// Returns once the scheduler has noticed.
    pub fn kill_worker(&self, name: &str) {
        let pid = self.worker(name).pid;
        signal(pid, Signal::KILL);
        until("the death is noticed", || self.now().workers.iter().all(|worker| worker.pid != pid));
    }

    #[track_caller]
    pub fn await_incident(&self, phrases: &[&str]) {
        let is_it = |text: &str| phrases.iter().all(|phrase| text.contains(phrase));
        until(&format!("an incident says {phrases:?}"), || {
            self.now().incidents.iter().any(|incident| is_it(&incident.text))
        });
    }
}

/// Breaks every connection of this process to that address, and says how many there were.
#[callsheet::task]
pub fn cut_links_to(address: String) -> Result<usize> {
    let address: SocketAddr = address.parse().unwrap();
    let numbers =
        std::fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: a descriptor that has been closed meanwhile only makes the duplication fail.
    let copies = numbers.filter_map(|number| unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().ok());
    let links = copies.map(TcpStream::from).filter(|socket| socket.peer_addr().is_ok_and(|peer| peer == address));
    Ok(links.filter(|socket| socket.shutdown(Shutdown::Both).is_ok()).count())
}

/// Stands between a peer and the scheduler, like a tunnel that can be down.
pub struct Tunnel {
    pub file: NamedTempFile,
    /// `None` while it is down.
    sockets: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Tunnel {
    pub fn to(scheduler_file: &Path) -> Self {
        let mut contents: serde_json::Value = serde_json::from_slice(&std::fs::read(scheduler_file).unwrap()).unwrap();
        let (listener, file) = (TcpListener::bind("127.0.0.1:0").unwrap(), NamedTempFile::new().unwrap());
        let target =
            std::mem::replace(&mut contents["addresses"][0], listener.local_addr().unwrap().to_string().into());
        serde_json::to_writer(&file, &contents).unwrap();
        let sockets = Arc::new(Mutex::new(Some(Vec::new())));
        let shared = Arc::downgrade(&sockets);
        std::thread::spawn(move || {
            while let (Ok((near, _)), Some(shared)) = (listener.accept(), shared.upgrade()) {
                if let (Some(open), Ok(far)) =
                    (&mut *shared.lock().unwrap(), TcpStream::connect(target.as_str().unwrap()))
                {
                    relay(&near, &far);
                    relay(&far, &near);
                    open.extend([near, far]);
                }
            }
        });
        Self { file, sockets }
    }

    pub fn cut(&self) {
        self.sockets.lock().unwrap().take().iter().flatten().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn mend(&self) {
        *self.sockets.lock().unwrap() = Some(Vec::new());
    }
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Write)
    });
}

//! Reads a cluster's dashboard as a program would.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::{Cluster, eventually};

pub struct Api {
    address: String,
    token: String,
}

impl Api {
    pub fn of(cluster: &Cluster) -> Self {
        Self::at(&cluster.now().dashboard.unwrap())
    }

    pub fn at(link: &str) -> Self {
        let (address, token) = link.trim_start_matches("http://").split_once("/?token=").unwrap();
        Self { address: address.to_owned(), token: token.to_owned() }
    }

    /// The status and the body.
    pub fn request(&self, method: &str, path: &str) -> (u16, String) {
        let (Self { address, token }, mut reply) = (self, String::new());
        let mut socket = TcpStream::connect(address).unwrap();
        let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nConnection: close");
        write!(socket, "{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        socket.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        let (status, body) = self.request("GET", &format!("/api/v1/{route}"));
        assert_eq!(status, 200, "{route}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The first answer that passes, since telemetry takes a moment to arrive.
    #[track_caller]
    pub fn when(&self, route: &str, passes: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{route} gives the right answer"), || Some(self.get(route)).filter(&passes))
    }

    /// The id of the newest job.
    pub fn job(&self) -> String {
        let jobs = self.when("jobs", |answer| answer["jobs"][0].is_object());
        jobs["jobs"][0]["id"].as_str().unwrap().to_owned()
    }
}

/// One field of each object in a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

pub fn sum(list: &Value, field: &str) -> f64 {
    list.as_array().unwrap().iter().map(|row| row[field].as_f64().unwrap()).sum()
}

/// Past the test harness, which hides what a passing test prints.
pub fn say_skipped(what: &str) {
    std::io::stderr().write_all(format!("Skipped: {what}\n").as_bytes()).unwrap();
}

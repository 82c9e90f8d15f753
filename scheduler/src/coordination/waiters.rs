//! Requests that wait, in the order of their arrival. The journal has none: their peers make them again.

use std::collections::BTreeMap;

use callsheet_protocol::coordination::{Operation, Request, Ticket};

use super::store::{cost, cost_of_name};

/// An object, and whether the line is of those who put.
pub(super) type Line = (String, bool);

#[derive(Default)]
pub(super) struct Waiters {
    lines: BTreeMap<Line, BTreeMap<u64, Ticket>>,
    waiting: BTreeMap<Ticket, (u64, Request)>,
    arrivals: u64,
    bytes: u64,
}

pub(super) fn line_of(request: &Request) -> Line {
    (request.name.clone(), matches!(request.operation, Operation::Put(_)))
}

pub(super) fn cost_of_request(request: &Request) -> u64 {
    cost_of_name(&request.name) + request.operation.value().map_or(0, cost)
}

impl Waiters {
    pub fn join(&mut self, ticket: Ticket, request: Request) {
        self.arrivals += 1;
        self.bytes += cost_of_request(&request);
        self.lines.entry(line_of(&request)).or_default().insert(self.arrivals, ticket);
        self.waiting.insert(ticket, (self.arrivals, request));
    }

    pub fn leave(&mut self, ticket: Ticket) -> Option<Request> {
        let (arrival, request) = self.waiting.remove(&ticket)?;
        let line = line_of(&request);
        let tickets = self.lines.get_mut(&line)?;
        tickets.remove(&arrival);
        if tickets.is_empty() {
            self.lines.remove(&line);
        }
        self.bytes -= cost_of_request(&request);
        Some(request)
    }

    pub fn first(&self, line: &Line) -> Option<(Ticket, &Request)> {
        let ticket = *self.lines.get(line)?.values().next()?;
        Some((ticket, &self.waiting[&ticket].1))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

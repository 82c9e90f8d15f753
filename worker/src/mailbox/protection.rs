//! The mailbox's side of a backup: when to take a snapshot, and how much a recovery would find.

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::messages::BackupOrder;

use super::{Effect, Mailbox};

/// The order that is being carried out.
pub(super) struct Protection {
    order: BackupOrder,
    is_connected: bool,
    /// A snapshot has gone on the present connection.
    pub is_streaming: bool,
    /// The index of the latest snapshot, and the highest that the backup has confirmed.
    snapshot: u64,
    confirmed: Option<u64>,
}

impl Mailbox {
    /// Takes the scheduler's word on where the backup is to be.
    pub fn on_order(&mut self, order: BackupOrder) {
        match &mut self.protection {
            Some(present) if present.order.term > order.term => {}
            Some(present) if present.order.term == order.term => present.order.is_accepted |= order.is_accepted,
            _ => {
                let (is_connected, is_streaming, snapshot, confirmed) = Default::default();
                self.protection = Some(Protection { order, is_connected, is_streaming, snapshot, confirmed });
                self.is_frozen = false;
                self.effects.push(Effect::Connect(order));
            }
        }
        self.release_withheld();
    }

    /// The order that it is carrying out.
    pub fn order(&self) -> Option<BackupOrder> {
        self.protection.as_ref().map(|protection| protection.order)
    }

    /// The way to the backup of this term has opened, or has broken.
    pub fn on_connected(&mut self, term: u32, is_connected: bool) {
        if let Some(protection) = self.protection.as_mut().filter(|protection| protection.order.term == term) {
            (protection.is_connected, protection.is_streaming) = (is_connected, false);
        }
    }

    /// The backup of this term has everything up to `index`.
    pub fn on_held(&mut self, term: u32, index: u64) {
        if let Some(protection) = self.protection.as_mut().filter(|protection| protection.order.term == term) {
            if protection.confirmed.is_none() {
                self.effects.push(Effect::BackedUp(term));
            }
            protection.confirmed = protection.confirmed.max(Some(index));
            self.release_withheld();
        }
    }

    /// Has a snapshot taken, as soon as the backup has the one before.
    pub fn ask_for_snapshot(&mut self) {
        self.wants_snapshot = true;
    }

    /// Whether the state should be saved before the next call, and [`Self::snapshot`] called.
    pub fn wants_snapshot(&self) -> bool {
        self.protection.as_ref().filter(|protection| protection.is_connected).is_some_and(|protection| {
            !protection.is_streaming || self.wants_snapshot && protection.confirmed >= Some(protection.snapshot)
        })
    }

    /// The term, the index and the mailbox's bytes for a snapshot, which must go to the backup ahead of later entries.
    ///
    /// No call may have run since the state was saved. `None` if the snapshot is no longer wanted.
    pub fn snapshot(&mut self) -> Option<(u32, u64, Buffer)> {
        let is_wanted = self.wants_snapshot();
        let protection = self.protection.as_mut().filter(|_| is_wanted)?;
        // It takes an index of its own, since calls may have run since the one before without any being accepted.
        self.accepted += 1;
        (protection.is_streaming, protection.snapshot) = (true, self.accepted);
        (self.wants_snapshot, self.is_frozen) = (false, protection.order.is_final);
        Some((protection.order.term, self.accepted, self.state.to_bytes().into()))
    }

    /// Gives up an order for a last snapshot that cannot be taken, and goes on running calls.
    pub fn abandon_order(&mut self) {
        if let Some(protection) = &mut self.protection {
            protection.is_connected = false;
        }
        self.last_resent = 0;
    }

    fn release_withheld(&mut self) {
        let relied_on = self.protection.as_ref().filter(|protection| protection.order.is_accepted);
        self.safe = self.safe.max(relied_on.and_then(|protection| protection.confirmed).unwrap_or(0));
        while let Some((_, caller, sequence, notice)) = self.withheld.pop_front_if(|(index, ..)| *index <= self.safe) {
            self.effects.push(Effect::Tell(caller, sequence, notice));
        }
    }
}

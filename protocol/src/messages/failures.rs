//! Sends an error over a control link once, however many tasks fail with it.

use rustc_hash::FxHashMap;

use super::ToClient;
use crate::error::{ErrorId, exception_of};
use crate::{Error, ErrorKind};

/// What the receiver of one link keeps. Beyond either, the numbering starts again.
const ERRORS_MAX: usize = 4096;
const ERROR_BYTES_MAX: usize = 64 << 20;

/// The scheduler's end of a link.
#[derive(Default)]
pub struct SentErrors {
    numbers: FxHashMap<ErrorId, u32>,
    bytes: usize,
}

impl SentErrors {
    /// Turns a [`ToClient::Settled`] with an error into a [`ToClient::Failed`].
    pub fn shorten(&mut self, message: ToClient) -> ToClient {
        let ToClient::Settled { task, outcome: Err(error) } = message else { return message };
        if let Some(&number) = self.numbers.get(&ErrorId::of(&error)) {
            return ToClient::Failed { task, number, error: None };
        }
        if self.numbers.len() >= ERRORS_MAX || self.bytes >= ERROR_BYTES_MAX {
            *self = Self::default();
        }
        let number = self.numbers.len() as u32;
        self.numbers.insert(ErrorId::of(&error), number);
        self.bytes += error.message().len() + exception_of(&error).map_or(0, <[u8]>::len);
        ToClient::Failed { task, number, error: Some(error) }
    }
}

/// The other end.
#[derive(Default)]
pub struct ReceivedErrors(Vec<Error>);

impl ReceivedErrors {
    /// The error of a [`ToClient::Failed`].
    pub fn resolve(&mut self, number: u32, error: Option<Error>) -> Error {
        if let Some(error) = error {
            self.0.truncate(number as usize);
            self.0.push(error);
        }
        let unknown = || Error::new(ErrorKind::Connection, "the scheduler named an error that it had not sent");
        self.0.get(number as usize).cloned().unwrap_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::PeerId;

    #[test]
    fn each_error_crosses_once_and_the_receiver_keeps_only_so_many() {
        let (mut sent, mut received, mut crossings) = (SentErrors::default(), ReceivedErrors::default(), 0);
        for round in 0..ERRORS_MAX {
            let errors = ["a", "b"].map(|name| Error::other(format!("{name}{round}")));
            for original in errors.iter().cycle().take(6) {
                let settled = ToClient::Settled { task: PeerId(1).task(1), outcome: Err(original.clone()) };
                let ToClient::Failed { number, error, .. } = sent.shorten(settled) else { panic!("it is unchanged") };
                crossings += usize::from(error.is_some());
                assert_eq!(received.resolve(number, error), *original);
            }
        }
        assert_eq!((crossings, received.0.len()), (2 * ERRORS_MAX, ERRORS_MAX));
    }
}

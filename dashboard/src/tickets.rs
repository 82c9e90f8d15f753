//! Links that may be saved, as in a notebook. A ticket lets in one browser, soon after it was made.
//!
//! Whoever has the token makes one: `SECONDS.NONCE.MAC`, with the time since 1970, and in hexadecimal the HMAC-SHA256
//! of `SECONDS.NONCE` under the token.

use std::collections::BTreeSet;

use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use sha2::Sha256;

/// It counts in both directions, since the maker has another clock.
const VALID_SECONDS: u64 = 600;

/// The tickets that have been used and have not yet expired, with their times.
#[derive(Default)]
pub struct Tickets(Mutex<BTreeSet<(u64, String)>>);

impl Tickets {
    /// Whether this is the first use of a valid ticket. `now` is in seconds since 1970.
    pub fn redeem(&self, ticket: &str, token: &str, now: u64) -> bool {
        let Some((made, signed)) = verify(ticket, token).filter(|(made, _)| made.abs_diff(now) <= VALID_SECONDS) else {
            return false;
        };
        let mut used = self.0.lock();
        used.retain(|(made, _)| made + VALID_SECONDS >= now);
        used.insert((made, signed.to_owned()))
    }
}

/// The time of a ticket that was made with this token, and the text that its MAC covers.
fn verify<'a>(ticket: &'a str, token: &str) -> Option<(u64, &'a str)> {
    let (signed, mac) = ticket.rsplit_once('.')?;
    let expected = Hmac::<Sha256>::new_from_slice(token.as_bytes()).ok()?.chain_update(signed);
    expected.verify_slice(&hex::decode(mac).ok()?).ok()?;
    Some((signed.split_once('.')?.0.parse().ok()?, signed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket(signed: &str, token: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(token.as_bytes()).unwrap().chain_update(signed);
        format!("{signed}.{}", hex::encode(mac.finalize().into_bytes()))
    }

    #[test]
    fn a_ticket_is_good_once_and_only_near_its_time() {
        let (tickets, good) = (Tickets::default(), ticket("5000.a", "secret"));
        for (ticket, now, expected) in [
            (good.clone(), 5601, false),
            (good.clone(), 4399, false),
            (good.replace("5000.", "5001."), 5000, false),
            (ticket("5000.a", "other"), 5000, false),
            ("5000.a.".into(), 5000, false),
            (good.clone(), 4400, true),
            (ticket("5000.b", "secret"), 5600, true),
            (good.clone(), 5600, false),
            (format!("5000.a.{}", good[7..].to_uppercase()), 5600, false),
        ] {
            assert_eq!(tickets.redeem(&ticket, "secret", now), expected, "{ticket} at {now}");
        }
    }
}

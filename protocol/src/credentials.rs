//! What the two ends of a link know each other by.

use std::{fmt, io};

use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// What a process must know to join a cluster.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "hex")] [u8; 32]);

impl Secret {
    /// Draws a new secret from the operating system.
    pub fn generate() -> io::Result<Self> {
        random().map(Self)
    }

    pub(crate) fn parse(digits: &str) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }

    /// The dashboard's token. It does not reveal the secret, so a leaked link cannot run code.
    pub fn dashboard_token(&self) -> String {
        hex::encode(&self.mac(&[b"dashboard"]).finalize().into_bytes()[..20])
    }

    /// Signs these parts, one after the other.
    pub fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        parts.iter().fold(mac, |mac, part| mac.chain_update(part))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Whether a link is encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privacy {
    /// It is not.
    Plain,
    /// It is, and the listener must have this certificate, if one is given.
    Tls(Option<Fingerprint>),
}

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "hex")] [u8; 32]);

impl Fingerprint {
    /// That of a certificate in DER.
    pub fn of(certificate: &[u8]) -> Self {
        Self(Sha256::digest(certificate).into())
    }
}

/// Bytes for a secret or a nonce, from the operating system.
pub fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

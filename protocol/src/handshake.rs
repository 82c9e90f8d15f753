//! The start of every link: a version check, then a challenge on the cluster's secret in both directions.
//!
//! Each side sends a greeting (magic, version, nonce), the caller sends its proof, and the listener answers with its
//! own, or with zeros to refuse. All four have a fixed size, so nothing that a stranger sends is ever parsed.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Rises with any change to a message.
pub const PROTOCOL_VERSION: u16 = 1;
const MAGIC: &[u8; 9] = b"callsheet";
const DEADLINE: Duration = Duration::from_secs(10);

type Nonce = [u8; 32];
type Proof = [u8; 32];
type Preamble = [u8; MAGIC.len() + 2];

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

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        parts.iter().fold(mac, |mac, part| mac.chain_update(part))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Why a link was not opened.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    /// Something else is on the other end.
    #[error("the other end does not speak callsheet's protocol")]
    Garbage,
    /// The builds are too far apart.
    #[error(
        "the other end speaks protocol version {0} and this program speaks version {PROTOCOL_VERSION}; \
         use the same release of callsheet on both"
    )]
    Version(u16),
    /// The proof did not match.
    #[error("wrong secret: the two ends belong to different clusters")]
    WrongSecret,
    /// The other end stayed silent.
    #[error("no answer within {} s", DEADLINE.as_secs())]
    Silent,
    /// The socket failed.
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Self::Silent,
            io::ErrorKind::UnexpectedEof => Self::Io(io::Error::other("the other end hung up during the handshake")),
            _ => Self::Io(error),
        }
    }
}

fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

fn greeting(nonce: &Nonce) -> Vec<u8> {
    [&MAGIC[..], &PROTOCOL_VERSION.to_le_bytes(), nonce].concat()
}

fn check(&[ref magic @ .., low, high]: &Preamble) -> Result<(), HandshakeError> {
    match u16::from_le_bytes([low, high]) {
        _ if magic != MAGIC => Err(HandshakeError::Garbage),
        PROTOCOL_VERSION => Ok(()),
        other => Err(HandshakeError::Version(other)),
    }
}

/// Opens an authenticated connection. It blocks, for a bounded time.
pub fn connect(address: SocketAddr, secret: &Secret) -> Result<TcpStream, HandshakeError> {
    let mut stream = TcpStream::connect_timeout(&address, DEADLINE)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(DEADLINE))?;
    let (ours, mut theirs) = (random()?, Nonce::default());
    let (mut preamble, mut proof) = (Preamble::default(), Proof::default());
    stream.write_all(&greeting(&ours))?;
    stream.read_exact(&mut preamble)?;
    check(&preamble)?;
    stream.read_exact(&mut theirs)?;
    stream.write_all(&secret.mac(&[b"caller", &ours, &theirs]).finalize().into_bytes())?;
    stream.read_exact(&mut proof)?;
    secret.mac(&[b"listener", &ours, &theirs]).verify_slice(&proof).map_err(|_| HandshakeError::WrongSecret)?;
    Ok(stream)
}

/// Authenticates a connection that a listener has taken.
pub(crate) async fn accept(stream: &mut tokio::net::TcpStream, secret: &Secret) -> Result<(), HandshakeError> {
    let exchange = async {
        stream.set_nodelay(true)?;
        let (ours, mut theirs) = (random()?, Nonce::default());
        let (mut preamble, mut proof) = (Preamble::default(), Proof::default());
        stream.read_exact(&mut preamble).await?;
        // A caller with another version is greeted too, so that it can name both.
        if preamble.starts_with(MAGIC) {
            stream.read_exact(&mut theirs).await?;
            stream.write_all(&greeting(&ours)).await?;
        }
        check(&preamble)?;
        stream.read_exact(&mut proof).await?;
        if secret.mac(&[b"caller", &theirs, &ours]).verify_slice(&proof).is_err() {
            stream.write_all(&Proof::default()).await?;
            return Err(HandshakeError::WrongSecret);
        }
        Ok(stream.write_all(&secret.mac(&[b"listener", &theirs, &ours]).finalize().into_bytes()).await?)
    };
    tokio::time::timeout(DEADLINE, exchange).await.unwrap_or(Err(HandshakeError::Silent))
}

//! The start of every link: a version check, then a challenge on the cluster's secret in both directions.
//!
//! Each side sends a greeting (magic, version, nonce), the caller sends its proof, and the listener answers with its
//! own, or with zeros to refuse. All four have a fixed size, so nothing that a stranger sends is ever parsed.
//! With TLS all this happens inside the session, and the proofs are good for that session alone.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use callsheet_protocol::credentials::{Fingerprint, Privacy, Secret, random};
use hmac::Mac;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::tls::{self, Identity};
use crate::wire::Stream;

/// Rises with any change to a message.
pub const PROTOCOL_VERSION: u16 = 2;
const MAGIC: &[u8; 9] = b"callsheet";
/// For connecting, and for each answer in a handshake.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// In place of a version, from a listener that takes only TLS.
const NEEDS_TLS: u16 = u16::MAX;
const TLS_HANDSHAKE_RECORD: u8 = 22;

type Nonce = [u8; 32];
type Proof = [u8; 32];
/// What both ends of one TLS session know, and nobody else does. Without TLS it is zeros.
type Binding = [u8; 32];
type Preamble = [u8; MAGIC.len() + 2];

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
    /// The certificate is not the pinned one.
    #[error("wrong certificate: it is not the one that the connection file pins")]
    WrongCertificate,
    /// Only the listener uses TLS.
    #[error("the listener takes only TLS; use its connection file, or an address that starts with tls://")]
    NeedsTls,
    /// The caller only checked that the port is open.
    #[error("the other end hung up at once")]
    Probe,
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
            _ if matches!(
                error.get_ref().and_then(|cause| cause.downcast_ref()),
                Some(rustls::Error::InvalidCertificate(_))
            ) =>
            {
                Self::WrongCertificate
            }
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Self::Silent,
            io::ErrorKind::UnexpectedEof => Self::Io(io::Error::other("the other end hung up during the handshake")),
            _ => Self::Io(error),
        }
    }
}

fn greeting(version: u16, nonce: &Nonce) -> Vec<u8> {
    [&MAGIC[..], &version.to_le_bytes(), nonce].concat()
}

fn check(&[ref magic @ .., low, high]: &Preamble) -> Result<(), HandshakeError> {
    match u16::from_le_bytes([low, high]) {
        _ if magic != MAGIC => Err(HandshakeError::Garbage),
        PROTOCOL_VERSION => Ok(()),
        NEEDS_TLS => Err(HandshakeError::NeedsTls),
        other => Err(HandshakeError::Version(other)),
    }
}

fn binding<Side>(session: &rustls::ConnectionCommon<Side>) -> io::Result<Binding> {
    session.export_keying_material(Binding::default(), b"EXPORTER-Channel-Binding", None).map_err(io::Error::other)
}

fn start_tls(socket: &mut TcpStream, pin: Option<Fingerprint>) -> io::Result<rustls::ClientConnection> {
    let name = socket.peer_addr()?.ip().into();
    let session = tls::client_config(pin).and_then(|config| rustls::ClientConnection::new(config, name));
    let mut session = session.map_err(io::Error::other)?;
    while session.is_handshaking() {
        session.complete_io(socket).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                io::Error::other("the other end hung up at the start of TLS, which it may not use")
            }
            _ => error,
        })?;
    }
    Ok(session)
}

/// Opens an authenticated connection. It waits for the other machine for as long as `patience`.
pub fn connect(
    address: SocketAddr,
    secret: &Secret,
    privacy: Privacy,
    patience: Duration,
) -> Result<Stream<TcpStream>, HandshakeError> {
    let mut socket = TcpStream::connect_timeout(&address, patience).map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut => io::Error::other(format!("no answer within {} s", patience.as_secs())),
        _ => error,
    })?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(DEADLINE))?;
    let session = if let Privacy::Tls(pin) = privacy { Some(start_tls(&mut socket, pin)?) } else { None };
    let binding = session.as_ref().map(|session| binding(session)).transpose()?.unwrap_or_default();
    let stream = Stream::new(socket, session.map(Into::into));
    let (ours, mut theirs) = (random()?, Nonce::default());
    let (mut preamble, mut proof) = (Preamble::default(), Proof::default());
    (&stream).write_all(&greeting(PROTOCOL_VERSION, &ours))?;
    (&stream).read_exact(&mut preamble)?;
    check(&preamble)?;
    (&stream).read_exact(&mut theirs)?;
    (&stream).write_all(&secret.mac(&[b"caller", &ours, &theirs, &binding]).finalize().into_bytes())?;
    (&stream).read_exact(&mut proof)?;
    let is_right = secret.mac(&[b"listener", &ours, &theirs, &binding]).verify_slice(&proof).is_ok();
    is_right.then_some(stream).ok_or(HandshakeError::WrongSecret)
}

/// Authenticates a connection that a listener has taken. With an identity, it takes only TLS.
pub(crate) async fn accept(
    mut socket: tokio::net::TcpStream,
    secret: &Secret,
    identity: Option<&Identity>,
) -> Result<Stream<tokio::net::TcpStream>, HandshakeError> {
    let exchange = async {
        socket.set_nodelay(true)?;
        let mut first = [0];
        if !socket.peek(&mut first).await.is_ok_and(|count| count > 0) {
            return Err(HandshakeError::Probe);
        }
        let Some(identity) = identity.filter(|_| first == [TLS_HANDSHAKE_RECORD]) else {
            let version = if identity.is_some() { NEEDS_TLS } else { PROTOCOL_VERSION };
            challenge(&mut socket, secret, version, Binding::default()).await?;
            return Ok(Stream::new(socket, None));
        };
        let mut encrypted = tokio_rustls::TlsAcceptor::from(identity.config.clone()).accept(socket).await?;
        let binding = binding(encrypted.get_ref().1)?;
        challenge(&mut encrypted, secret, PROTOCOL_VERSION, binding).await?;
        // The caller says nothing until it has the proof, so the session holds nothing unread.
        let (socket, session) = encrypted.into_inner();
        Ok(Stream::new(socket, Some(session.into())))
    };
    tokio::time::timeout(DEADLINE, exchange).await.unwrap_or(Err(HandshakeError::Silent))
}

async fn challenge(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    secret: &Secret,
    version: u16,
    binding: Binding,
) -> Result<(), HandshakeError> {
    let (ours, mut theirs) = (random()?, Nonce::default());
    let (mut preamble, mut proof) = (Preamble::default(), Proof::default());
    stream.read_exact(&mut preamble).await?;
    // A caller with another version is greeted too, so that it can name both.
    if preamble.starts_with(MAGIC) {
        stream.read_exact(&mut theirs).await?;
        stream.write_all(&greeting(version, &ours)).await?;
        stream.flush().await?;
    }
    check(&preamble)?;
    if version == NEEDS_TLS {
        return Err(HandshakeError::NeedsTls);
    }
    stream.read_exact(&mut proof).await?;
    let is_right = secret.mac(&[b"caller", &theirs, &ours, &binding]).verify_slice(&proof).is_ok();
    let answer: Proof = secret.mac(&[b"listener", &theirs, &ours, &binding]).finalize().into_bytes().into();
    stream.write_all(&if is_right { answer } else { Proof::default() }).await?;
    stream.flush().await?;
    is_right.then_some(()).ok_or(HandshakeError::WrongSecret)
}

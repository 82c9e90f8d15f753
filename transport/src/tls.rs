//! Certificates, and the settings of TLS for callers and listeners.
//!
//! No authority vouches for anyone. The scheduler is known by its certificate's fingerprint. Every listener, a worker
//! too, proves the cluster's secret within the TLS session, so nobody can stand between the two ends.

use std::sync::{Arc, LazyLock};

use callsheet_protocol::credentials::Fingerprint;
use callsheet_protocol::{Error, ErrorKind, Result};
pub use rustls::ServerConfig;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, SignatureScheme};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[allow(
        deprecated,
        reason = "the provider with post-quantum exchange has a long C build, which every user would pay"
    )]
    let mut provider = ring::default_provider();
    // It is the fastest on every server's processor.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
});

/// A certificate with its key.
#[derive(Clone)]
pub struct Identity {
    fingerprint: Fingerprint,
    pub(crate) config: Arc<ServerConfig>,
}

impl Identity {
    /// A new self-signed certificate for these hosts, and its key, as one PEM text.
    pub fn generate_pem(hosts: Vec<String>) -> Result<String> {
        let made = rcgen::generate_simple_self_signed(hosts).map_err(Error::other)?;
        Ok(made.cert.pem() + &made.signing_key.serialize_pem())
    }

    /// One that lasts as long as this process.
    pub fn fleeting() -> Result<Self> {
        let pem = Self::generate_pem(Vec::new())?;
        Self::from_pem(pem.as_bytes(), pem.as_bytes())
    }

    /// Reads a chain of certificates, with the listener's own first, and the key of that.
    pub fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self> {
        let invalid = |why: String| Error::new(ErrorKind::Invalid, why);
        let chain: Vec<_> = CertificateDer::pem_slice_iter(certificates).collect::<Result<_, _>>().unwrap_or_default();
        let fingerprint = chain
            .first()
            .map(|own| Fingerprint::of(own))
            .ok_or_else(|| invalid("there is no PEM certificate".into()))?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| invalid("there is no unencrypted PEM key".into()))?;
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| invalid(format!("the key does not fit the certificate ({error})")))?;
        config.send_tls13_tickets = 0;
        Ok(Self { fingerprint, config: Arc::new(config) })
    }

    /// What callers pin.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// For a web server.
    pub fn server_config(&self) -> ServerConfig {
        ServerConfig::clone(&self.config)
    }
}

pub(crate) fn client_config(pin: Option<Fingerprint>) -> Result<Arc<ClientConfig>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(Pin(pin))).with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

#[derive(Debug)]
struct Pin(Option<Fingerprint>);

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_right = self.0.is_none_or(|pin| pin == Fingerprint::of(certificate));
        is_right.then(ServerCertVerified::assertion).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            certificate,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

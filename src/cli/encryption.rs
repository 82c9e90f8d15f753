//! The scheduler's flags for TLS.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use callsheet_scheduler::StateFolder;
use callsheet_transport::tls::Identity;

use crate::{Error, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Encryption")]
pub struct Encryption {
    /// Encrypt every link even on loopback; elsewhere that is the default
    #[arg(long)]
    tls: bool,
    /// Encrypt nothing, on a network that you trust
    #[arg(long, conflicts_with_all = ["tls", "tls_cert"])]
    no_tls: bool,
    /// Your own certificate, with any chain after it, in PEM [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve the dashboard without HTTPS even off loopback, behind a proxy of your own
    #[arg(long)]
    dashboard_plain: bool,
}

impl Encryption {
    pub fn covers_links(&self, addresses: &[SocketAddr]) -> bool {
        let is_exposed = addresses.iter().any(|address| !address.ip().is_loopback());
        !self.no_tls && (self.tls || self.tls_cert.is_some() || is_exposed)
    }

    pub fn covers_dashboard(&self, address: SocketAddr) -> bool {
        !self.no_tls && !self.dashboard_plain && !address.ip().is_loopback()
    }

    pub fn identity(&self, addresses: &[SocketAddr], state: Option<&StateFolder>) -> Result<Identity> {
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            let read = |path: &Path| {
                std::fs::read(path)
                    .map_err(|error| Error::from(error).context(format!("cannot read {}", path.display())))
            };
            let named = format!("cannot use --tls-cert {} with --tls-key {}", certificate.display(), key.display());
            return Identity::from_pem(&read(certificate)?, &read(key)?).map_err(|error| error.context(named));
        }
        let generate = || Identity::generate_pem(addresses.iter().map(|address| address.ip().to_string()).collect());
        match state.map(|state| state.certificate(generate)) {
            Some(kept) if kept.is_ok() || state.is_some_and(StateFolder::is_durable) => kept,
            _ => generate().and_then(|pem| Identity::from_pem(pem.as_bytes(), pem.as_bytes())),
        }
    }
}

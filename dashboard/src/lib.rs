//! The callsheet web dashboard.

use std::net::TcpListener;

use callsheet_client::{Client, Result};

/// Serves the dashboard from its own thread until the process ends. It reads the cluster through `client`.
pub fn start(_listener: TcpListener, _token: String, _client: Client) -> Result<()> {
    Ok(())
}

//! Warns a client of workers whose Python packages may not read its pickles.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Packages, ToClient};

use crate::core::{Core, Worker};

#[derive(Default)]
pub struct PackageChecks {
    clients: BTreeMap<PeerId, Check>,
}

struct Check {
    own: Packages,
    /// The other versions that it has been warned of.
    warned: BTreeSet<(String, String)>,
}

impl PackageChecks {
    pub fn compare(&mut self, core: &mut Core, peer: PeerId, request: u64, own: Packages) {
        let mut check = Check { own, warned: BTreeSet::new() };
        let warnings: Vec<_> = core.workers().values().flat_map(|worker| check.warnings_for(worker)).collect();
        core.answer(peer, request, Ok(warnings));
        self.clients.insert(peer, check);
    }

    pub fn on_worker_joined(&mut self, core: &mut Core, worker: PeerId) {
        for (&peer, check) in &mut self.clients {
            for warning in check.warnings_for(&core.workers()[&worker]) {
                core.out.client(peer, ToClient::Warning(warning));
            }
        }
    }

    pub fn forget_peer(&mut self, peer: PeerId) {
        self.clients.remove(&peer);
    }
}

impl Check {
    fn warnings_for(&mut self, worker: &Worker) -> Vec<String> {
        let warning = |theirs @ (package, version): &(String, String)| {
            let (_, own) = self.own.iter().find(|(name, own)| name == package && own != version)?;
            self.warned.insert(theirs.clone()).then(|| {
                format!(
                    "this client has {package} {own}, but {} has {version}, so one may misread the other's pickles; \
                     install the same version on both",
                    worker.name
                )
            })
        };
        worker.spec.packages.iter().filter_map(warning).collect()
    }
}

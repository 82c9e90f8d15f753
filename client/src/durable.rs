//! The client's part in actors that outlive their hosts.

use std::path::Path;
use std::time::Duration;

use callsheet_protocol::Result;
use callsheet_protocol::messages::{Durability, Recoveries};

use crate::{Actor, Client, Handle, Remote};

impl Client {
    /// Says what becomes of the actors that this client spawns when their hosts die.
    ///
    /// A durable actor's type implements serde's `Serialize` and `Deserialize`. It comes back behind the same handle,
    /// from a backup on another worker or, if there is none, on disk. A logged actor's calls are replayed for that,
    /// so its `&mut self` methods must depend only on its state and their arguments, and call nothing outside.
    ///
    /// For example, `Counter::spawn(&client.with_durability(Durability::Logged))`.
    #[must_use]
    pub fn with_durability(&self, durability: Durability) -> Self {
        self.with_options(|options| options.durability = durability)
    }

    /// What [`Self::with_durability`] has said.
    pub fn durability(&self) -> Durability {
        self.0.options().durability
    }

    /// How soon after a change a checkpointed actor is saved. The default is 5 s.
    #[must_use]
    pub fn with_checkpoint_interval(&self, interval: Duration) -> Self {
        self.with_options(|options| options.checkpoint_interval = Some(interval))
    }

    /// Keeps durable actors' backups in this folder, which every worker must see, instead of on another worker.
    /// It may be in an object store, as `s3://bucket/actors` is.
    #[must_use]
    pub fn with_backup_folder(&self, folder: impl AsRef<Path>) -> Self {
        let folder = callsheet_storage::absolute(folder.as_ref());
        self.with_options(|options| options.backup_folder = Some(folder.into()))
    }

    /// Starts a named actor from the newest backup on disk under that name, which any cluster may have left.
    ///
    /// It looks in this client's [backup folder](Self::with_backup_folder), or else in the default one. The actor gets
    /// this client's durability, and is logged if that is plain.
    pub fn restore<A: Actor>(&self, name: &str) -> Result<Handle<A>> {
        self.0.restore(A::entry(), name).map(Handle::new)
    }

    /// Ready once a durable actor's backup takes in all of this process's earlier calls.
    pub fn checkpoint<A: Actor>(&self, actor: &Handle<A>) -> Remote<()> {
        Handle::actor(actor).checkpoint().into()
    }

    /// How often the actor has come back, and whether it was rolled back, as of its latest reply or later.
    pub fn recoveries<A: Actor>(&self, actor: &Handle<A>) -> Recoveries {
        Handle::actor(actor).recoveries()
    }
}

//! What keeps the futures and handles inside a payload alive, wherever in its process that goes.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::ids::Ref;

/// One process's claims on some futures and handles. They last as long as a clone does.
pub trait Keeper: Any + Send + Sync {
    /// What it keeps.
    fn references(&self) -> Vec<Ref>;
}

/// A [`Keeper`], or none. It is no part of a value: it is neither sent nor compared.
#[derive(Clone, Default)]
pub struct Holds(Option<Arc<dyn Keeper>>);

impl Holds {
    /// Shares a keeper.
    pub fn new(keeper: impl Keeper) -> Self {
        Self(Some(Arc::new(keeper)))
    }

    /// Its keeper, if it has one.
    pub fn keeper(&self) -> Option<&dyn Keeper> {
        self.0.as_deref()
    }

    /// What it keeps.
    pub fn references(&self) -> Vec<Ref> {
        self.keeper().map_or_else(Vec::new, Keeper::references)
    }
}

impl PartialEq for Holds {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Holds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.references().fmt(f)
    }
}

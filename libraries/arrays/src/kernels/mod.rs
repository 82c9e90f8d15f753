//! What tasks do to blocks. Nothing here knows of the cluster, and every block returned is in row order.

pub mod arithmetic;
pub mod layout;
pub mod random;
pub mod reduce;

pub use reduce::column_means;

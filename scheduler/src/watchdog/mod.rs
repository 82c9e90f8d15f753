//! Notices work that cannot go on, and says why.

mod deadlocks;
mod obstacles;
mod stalls;

pub use self::deadlocks::wait_began;
pub use self::obstacles::{actor_obstacle, obstacle, task_obstacle};
pub use self::stalls::Stalls;

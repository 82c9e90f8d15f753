//! How a generator passes on its items.
//!
//! The reader asks for an item by submitting a task without a function, whose one input is the generator and whose part
//! is the item's index. An item beyond the last gets an empty value.

use serde::{Deserialize, Serialize};

use super::Product;
use crate::buffer::Payload;
use crate::ids::Run;

/// How far a generator has come. An attempt that reaches the same count with another checksum yields other values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The items so far.
    pub count: u32,
    /// Of all those items.
    pub checksum: u32,
    /// Whether they are all that there are.
    pub is_end: bool,
}

/// A generator's latest item, or its end. It is answered with an `Option<Run>`.
///
/// `None` lets the generator go on, and comes only once a later item is asked for. With a run, it is to store the item
/// on its worker under that name, and offer it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// The generator's.
    pub run: Run,
    /// It counts this item.
    pub mark: Mark,
    /// `None` at the end.
    pub item: Option<Product>,
    /// The last answer, if that was a run.
    pub stored_as: Option<Run>,
}

impl Mark {
    /// The mark after one more item, unless there are too many. Without a `value`, the item is only counted.
    pub fn after(self, value: Option<&Payload>) -> Option<Self> {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        for piece in value.into_iter().flat_map(|value| [&value.header].into_iter().chain(&value.buffers)) {
            hasher.update(piece);
        }
        Some(Self { count: self.count.checked_add(1)?, checksum: hasher.finalize(), is_end: false })
    }

    /// Whether the same sequence can have both.
    pub fn agrees_with(self, other: Self) -> bool {
        match self.count.cmp(&other.count) {
            std::cmp::Ordering::Less => !self.is_end,
            std::cmp::Ordering::Equal => self.checksum == other.checksum,
            std::cmp::Ordering::Greater => !other.is_end,
        }
    }
}

//! The distinct keys of a batch.

/// Numbers the keys of one batch in the order in which they come. Keys must be below the count that it is made with.
pub(crate) struct Slots {
    /// By key, its slot plus one, or zero.
    slots: Vec<u32>,
    keys: Vec<u64>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { slots: vec![0; count], keys: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.keys.drain(..).for_each(|key| self.slots[key as usize] = 0);
    }

    #[inline]
    pub fn insert(&mut self, key: u32) -> u32 {
        let slot = &mut self.slots[key as usize];
        if *slot == 0 {
            self.keys.push(key.into());
            *slot = self.keys.len() as u32;
        }
        *slot - 1
    }

    pub fn keys(&self) -> &[u64] {
        &self.keys
    }
}

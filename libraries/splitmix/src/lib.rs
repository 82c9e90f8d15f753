//! SplitMix64. Saved tables, seeded arrays and the order of samples depend on every bit of it, which a library's
//! generator would not promise from version to version.
//!
//! This crate is an implementation detail: depend on `callsheet`.

/// What each draw adds to the state.
pub const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

/// The finaliser, which also serves as a hash.
#[inline]
pub fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Advances a state, and draws.
#[inline]
pub fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(INCREMENT);
    mix(*state)
}

/// The draw at this position, counted from 0, of the stream that starts with `seed`.
#[inline]
pub fn nth(seed: u64, position: u64) -> u64 {
    next(&mut seed.wrapping_add(position.wrapping_mul(INCREMENT)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_is_that_of_the_reference() {
        let (expected, mut state) = ([0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4, 0x06c4_5d18_8009_454f], 0);
        assert_eq!([(); 3].map(|()| next(&mut state)), expected);
        assert_eq!([0, 1, 2].map(|position| nth(0, position)), expected);
    }
}

use std::os::unix::net::UnixStream;

use callsheet_protocol::messages::ToScheduler;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Message = (u64, Vec<Buffer>);

fn pass_through(messages: &[Message]) -> Vec<Message> {
    let (near, far) = UnixStream::pair().unwrap();
    let (mut outbox, mut inbox, mut received) = (Outbox::default(), Inbox::default(), Vec::new());
    messages.iter().for_each(|message| outbox.push(message));
    while received.len() < messages.len() {
        if let Err(error) = outbox.write_to(&near) {
            assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
        }
        inbox.read_from(&far, |frame| frame.decode().map(|message| received.push(message))).unwrap();
    }
    assert_eq!(outbox.bytes(), 0);
    received
}

fn refusal(bytes: &[u8]) -> FrameError {
    let (mut near, far) = UnixStream::pair().unwrap();
    near.write_all(bytes).unwrap();
    drop(near);
    let mut inbox = Inbox::default();
    loop {
        if let Err(error) = inbox.read_from(&far, |frame| frame.decode::<ToScheduler>().map(drop)) {
            return error;
        }
    }
}

fn patterned(bytes: usize, width: u8) -> Buffer {
    Buffer::from_owner((0..bytes).map(|i| (i % 251) as u8).collect::<Vec<_>>(), width)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn messages_of_any_size_arrive_whole_and_in_order(
        shapes in prop::collection::vec(prop::collection::vec((0..90_000usize, 1..9u8), 0..4), 1..12),
    ) {
        let buffers = |shape: Vec<_>| shape.into_iter().map(|(bytes, width)| patterned(bytes, width)).collect();
        let messages: Vec<Message> = (0..).zip(shapes.into_iter().map(buffers)).collect();
        prop_assert_eq!(pass_through(&messages), messages);
    }

    #[test]
    fn a_cut_frame_of_noise_ends_the_link(noise in prop::collection::vec(any::<u8>(), 0..200)) {
        let frame = [&(noise.len() as u32).to_le_bytes()[..], &[0, 0], &noise].concat();
        prop_assert!(matches!(refusal(&frame), FrameError::Malformed(_) | FrameError::Closed));
    }
}

#[test]
fn a_received_array_keeps_the_memory_it_arrived_in() {
    let buffer = pass_through(&[(0, vec![patterned(80_000, 8)])]).remove(0).1.remove(0);
    let address = buffer.as_ptr();
    let elements = buffer.into_vec::<f64>();
    assert_eq!(elements.as_ptr().cast(), address);
}

#[test]
fn oversized_frames_are_refused_from_their_lengths_alone() {
    let attachment = [&[0, 0, 0, 0, 1, 0, 8][..], &u64::MAX.to_le_bytes()].concat();
    for (bytes, expected) in [(&[255, 255, 255, 255, 0, 0][..], "body"), (&attachment, "attachments")] {
        assert!(matches!(refusal(bytes), FrameError::Oversized { part, .. } if part == expected));
    }
}

#[test]
fn a_body_may_hold_a_gibibyte_of_small_inputs() {
    let header = [&(1u32 << 30).to_le_bytes()[..], &[0, 0]].concat();
    assert!(matches!(refusal(&header), FrameError::Closed));
}

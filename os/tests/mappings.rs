//! It uses up its process's mappings, so it has one to itself.

use callsheet_os::shared_memory::Draft;

#[test]
fn a_process_with_too_many_views_still_reads_segments_and_starts_threads() {
    let mut draft = Draft::new(5000).unwrap();
    draft.append(&[7; 5000]).unwrap();
    let segment = draft.finish();
    // Some systems have all but no limit.
    let views: Vec<_> = (0..300_000).map_while(|_| segment.map(0..1).ok()).collect();
    assert!(segment.bytes() == [7; 5000] && segment.bytes().as_ptr().addr().is_multiple_of(64));
    std::thread::spawn(|| ()).join().unwrap();
    drop(views);
    assert_eq!(*segment.map(0..1).unwrap(), [7]);
}

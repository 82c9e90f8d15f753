//! Tells the caller how far a long computation has got.

use std::cell::RefCell;
use std::rc::Rc;

/// How far one step of a computation has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, such as `iteration 3`.
    pub step: &'a str,
    /// How much of it is done, usually in blocks.
    pub done: usize,
    /// How much there is.
    pub total: usize,
}

type Watcher = Rc<dyn Fn(Progress<'_>)>;

thread_local! {
    static WATCHER: RefCell<Option<Watcher>> = const { RefCell::new(None) };
}

/// Runs `work`, and gives `watcher` the progress of all that it computes on this thread.
pub fn watch<T>(watcher: impl Fn(Progress<'_>) + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Watcher>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WATCHER.set(self.0.take());
        }
    }
    let _outer = Restore(WATCHER.replace(Some(Rc::new(watcher))));
    work()
}

/// Tells whoever [watches](watch) this thread.
pub fn report_progress(step: &str, done: usize, total: usize) {
    if let Some(watcher) = WATCHER.with_borrow(Clone::clone) {
        watcher(Progress { step, done, total });
    }
}

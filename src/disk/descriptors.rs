//! Lets the node open its files when the process has run out of descriptors.
//!
//! Clients, or the application around an embedded node, can use them all up. A failed open would stop the node, so
//! it keeps a few in reserve, and waits if those are gone too.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;

const SPARES: usize = 16;

#[derive(Default)]
pub(super) struct Reserve {
    spares: Mutex<Vec<File>>,
    is_stopping: AtomicBool,
}

impl Reserve {
    /// Takes descriptors back into the reserve, as far as there are any.
    pub fn refill(&self) {
        let mut spares = self.spares.lock();
        while spares.len() < SPARES
            && let Ok(spare) = File::open("/dev/null")
        {
            spares.push(spare);
        }
    }

    /// Calls `open` until it fails for another reason than the lack of a descriptor.
    pub fn open<T>(&self, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let mut has_warned = false;
        loop {
            let opened = open();
            let is_short = opened
                .as_ref()
                .is_err_and(|error| matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)));
            if !is_short || self.is_stopping.load(Relaxed) {
                return opened;
            }
            if self.spares.lock().pop().is_none() {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("the process has no file descriptor left; the node waits for one");
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }

    pub fn stop_waiting(&self) {
        self.is_stopping.store(true, Relaxed);
    }
}

/// Refills the reserve when it is dropped. As a later field than a file, it takes that file's descriptor.
pub(super) struct Refill(pub std::sync::Arc<Reserve>);

impl Drop for Refill {
    fn drop(&mut self) {
        self.0.refill();
    }
}

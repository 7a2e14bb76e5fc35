//! What every handler can reach.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use crate::node::Core;
use crate::wire::Secrets;

pub(super) struct ApiState {
    pub(super) core: Arc<Core>,
    pub(super) token: watch::Sender<Secrets>,
    /// Bytes of request bodies that may be held at once.
    pub(super) buffers: Semaphore,
}

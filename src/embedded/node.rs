//! The [`Node`] handle, and the thread that the member runs on.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::net::TlsNet;
use crate::api::Api;
use crate::disk::DataDir;
use crate::node::{Core, Host, NodeSettings};
use crate::raft::NodeId;
use crate::raft::protocol::AdminRequest;
use crate::store::{QUORUM_TIMEOUT, Store};
use crate::wire::{Secrets, tls};

/// A member of a cluster, running on a thread of its own. By default it is a durable cluster of one.
///
/// It works under any tokio runtime. It installs no logger, signal handler or allocator, and never exits the
/// process. Dropping it stops it; [`Node::shutdown`] does so gently, and waits.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// let node = onceward::Node::builder(&dir).start().await?;
/// let pay = || async { Ok::<_, std::io::Error>("pay_1001".to_owned()) };
/// assert_eq!(node.store().once("shop", "order-18", &150_000, pay).await?, "pay_1001");
/// node.shutdown().await;
/// # Ok(()) }
/// ```
pub struct Node {
    pub(super) core: Arc<Core>,
    net: Arc<TlsNet>,
    pub(super) api: Option<Api>,
    stop: DropGuard,
    /// Holds the cause if the member fails. Closed once its thread has let go of the directory and the port.
    ended: watch::Receiver<Option<String>>,
}

impl Node {
    /// A handle to the cluster's keys, through this member.
    pub fn store(&self) -> Store {
        self.core.store.clone()
    }

    /// Where the API port listens, if there is one.
    pub fn api_addr(&self) -> Option<SocketAddr> {
        self.api.as_ref().map(Api::addr)
    }

    /// Where the peer port listens, if there is one.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.net.addr()
    }

    /// Replaces the API port's tokens. Remote stores that connected with a retired one are cut off.
    pub fn set_token(&self, token: Secrets) {
        if let Some(api) = &self.api {
            api.set_token(token);
        }
    }

    /// Serves the API port over TLS with this certificate chain and key, for connections from now on.
    pub fn set_api_tls(&self, cert: impl AsRef<Path>, key: impl AsRef<Path>) -> std::io::Result<()> {
        let config = tls::server_config(cert.as_ref(), key.as_ref())?;
        if let Some(api) = &self.api {
            api.set_tls(config);
        }
        Ok(())
    }

    /// Replaces the cluster secrets. If that retires one, the open connections to other members are closed, and made
    /// again. It blocks for some milliseconds.
    pub fn set_cluster_secret(&self, secret: Secrets) {
        if let Err(error) = self.net.set_secret(&secret) {
            tracing::error!("the old cluster secret stays in force: {error}");
        }
    }

    /// Replaces the keys that responses are encrypted with. It fails, and changes nothing, if a stored response that
    /// can still be replayed needs a key that is not among them.
    pub fn set_encryption_key(&self, keys: Option<Secrets>) -> std::io::Result<()> {
        self.core.set_encryption_keys(keys.as_ref())
    }

    /// Waits until this member votes in a cluster that has a quorum.
    pub async fn wait_for_quorum(&self) {
        loop {
            let overview = self.core.ask_leader(AdminRequest::Describe).await;
            if overview.is_ok_and(|overview| overview.has_voter(self.core.id())) {
                return;
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Goes unready and hands leadership over. The store goes on working, so that runs can finish.
    pub async fn drain(&self) {
        self.core.drain().await;
    }

    /// Drains, gives results that are still being stored up to 5 s, and stops. The directory is then free.
    pub async fn shutdown(mut self) {
        self.drain().await;
        let finish = async {
            if let Some(api) = &self.api {
                api.finish().await;
            }
            self.core.store.flush().await;
        };
        // Past that time the keys stay claimed until their leases run out, as after a crash.
        let _ = timeout(QUORUM_TIMEOUT, finish).await;
        if let Some(api) = self.api.take() {
            api.stop().await;
        }
        drop(self.stop);
        while self.ended.changed().await.is_ok() {}
    }

    /// Waits until the member stops by itself, and says why: a full disk, a failed sync, a damaged file.
    ///
    /// It then refuses new claims, but hands the results of runs under way to the other members until it is dropped.
    /// So let those runs end, and then call [`Node::shutdown`].
    pub async fn failed(&self) -> String {
        let cause = self.ended.clone().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or_else(|| "the node's thread ended".to_owned())
    }

    /// Starts the member's thread, and waits until the state is loaded.
    pub(super) async fn spawn(dir: DataDir, net: Arc<TlsNet>, settings: NodeSettings) -> std::io::Result<Self> {
        let (stop, (end, ended), (report, started)) =
            (CancellationToken::new(), watch::channel(None), oneshot::channel());
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().thread_name("onceward-disk").build()?;
        let (stopped, member_net) = (stop.clone(), net.clone());
        let stop = stop.drop_guard();
        let run = move || {
            let host = Host { folder: dir.folder(runtime.handle()), net: member_net.clone(), incarnation: fresh_id() };
            let mut report = Some(report);
            let started_badly = tokio::task::LocalSet::new().block_on(&runtime, async {
                member_net.listen()?;
                let core = Core::start(host, settings).await?;
                report.take().map(|report| report.send(Ok(core.clone())));
                tokio::select! {
                    () = stopped.cancelled() => {}
                    cause = core.failure() => {
                        tracing::error!("the node has stopped: {cause}");
                        end.send_replace(Some(cause));
                        if !core.other_members().is_empty() {
                            stopped.cancelled().await;
                        }
                    }
                }
                dir.stop_waiting();
                core.stop().await;
                std::io::Result::Ok(())
            });
            // The runtime waits for writes that are under way. Only then is the directory free.
            member_net.close();
            drop((runtime, dir));
            if let (Err(error), Some(report)) = (started_badly, report) {
                let _ = report.send(Err(error));
            }
            drop(end);
        };
        std::thread::Builder::new().name("onceward-node".to_owned()).spawn(run)?;
        let core = started.await.map_err(|_| std::io::Error::other("the node's thread panicked"))??;
        Ok(Self { core, net, api: None, stop, ended })
    }
}

/// Never zero, which stands for the leader that a restored cluster starts from.
fn fresh_id() -> NodeId {
    NodeId(rand::random::<u64>().max(1))
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node").field("name", &self.core.settings.name).finish_non_exhaustive()
    }
}

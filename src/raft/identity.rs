//! The data directory's `identity` file: its format, whose it is, and which cluster it belongs to.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::types::{ClusterId, NodeId};
use crate::disk::Folder;
use crate::wire::codec::{self, invalid};

/// The version of the data directory's layout and of the log's encoding.
const FORMAT: u32 = 2;
pub(crate) const FILE: &str = "identity";

#[derive(Clone, Serialize, Deserialize)]
struct Written {
    format: u32,
    name: String,
    incarnation: NodeId,
    cluster: Option<ClusterId>,
    checksum: u32,
}

impl Written {
    fn checksum(&self) -> u32 {
        let mut bytes = Vec::new();
        codec::encode(&(self.format, &self.name, self.incarnation, self.cluster), &mut bytes);
        crc32fast::hash(&bytes)
    }
}

pub(crate) struct Identity {
    pub id: NodeId,
    pub name: String,
    /// The format that the directory had when it was opened.
    pub format: u32,
    cluster: Mutex<Option<ClusterId>>,
    /// What the file says, locked while it is written.
    saved: tokio::sync::Mutex<Option<ClusterId>>,
    folder: Arc<dyn Folder>,
}

impl Identity {
    /// `None` for a directory that no node has used.
    pub fn read(folder: &Arc<dyn Folder>, name: &str) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }

        let Some(bytes) = folder.read(FILE)? else { return Ok(None) };
        let (path, damaged) = (folder.path(FILE), |error| folder.damaged(FILE, error));
        let Format { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if !(1..=FORMAT).contains(&format) {
            return Err(invalid(format!(
                "{path} has data format {format}, and this release reads formats 1 to {FORMAT}; run the release that wrote it"
            )));
        }
        let written: Written = serde_json::from_slice(&bytes).map_err(damaged)?;
        if written.checksum != written.checksum() {
            return Err(folder.damaged(FILE, "its checksum is wrong"));
        }
        if written.name != name {
            return Err(invalid(format!(
                "{path} belongs to the node {:?}, not {name:?}; start it with that name, or use another data directory",
                written.name
            )));
        }
        Ok(Some(Self { format, ..Self::new(folder, written.incarnation, name, written.cluster) }))
    }

    pub fn create(folder: &Arc<dyn Folder>, id: NodeId, name: &str) -> io::Result<Self> {
        let identity = Self::new(folder, id, name, None);
        folder.replace(FILE, &identity.contents(None))?;
        Ok(identity)
    }

    fn new(folder: &Arc<dyn Folder>, id: NodeId, name: &str, cluster: Option<ClusterId>) -> Self {
        let (name, folder) = (name.to_owned(), folder.clone());
        Self { id, name, format: FORMAT, cluster: cluster.into(), saved: cluster.into(), folder }
    }

    /// Marks the directory as one of this release's format. It must come before anything is stored in that format.
    pub fn raise_format(&self) -> io::Result<()> {
        if self.format == FORMAT { Ok(()) } else { self.folder.replace(FILE, &self.contents(self.cluster())) }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        *self.cluster.lock()
    }

    /// Joins the cluster durably. It must come before the first entry from that cluster is stored.
    pub async fn adopt(&self, cluster: ClusterId) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        if *saved != Some(cluster) {
            let (folder, contents) = (self.folder.clone(), self.contents(Some(cluster)));
            self.folder.run(move || folder.replace(FILE, &contents)).await?;
            *saved = Some(cluster);
            *self.cluster.lock() = Some(cluster);
        }
        Ok(())
    }

    fn contents(&self, cluster: Option<ClusterId>) -> Vec<u8> {
        let written = Written { format: FORMAT, name: self.name.clone(), incarnation: self.id, cluster, checksum: 0 };
        format!("{}\n", serde_json::json!(Written { checksum: written.checksum(), ..written })).into_bytes()
    }
}

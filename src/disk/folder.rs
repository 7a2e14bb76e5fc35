//! The traits for a folder and a file, and the safe ways to use them.

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;

/// A folder of files. Its calls block, so a running node makes them inside [`Folder::spawn`].
///
/// Every error names its file.
pub(crate) trait Folder: Send + Sync + 'static {
    /// The folder of this name inside this one, created durably if it is missing.
    fn folder(&self, name: &str) -> io::Result<Arc<dyn Folder>>;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens the file, which is created empty if it is missing and `create` is set.
    fn open(&self, name: &str, create: bool) -> io::Result<Arc<dyn File>>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Makes creations, removals and renames durable.
    fn sync(&self) -> io::Result<()>;
    /// The file's path, for messages.
    fn path(&self, name: &str) -> String;
    /// How many more bytes its file system has room for, if that is known.
    fn free_space(&self) -> Option<u64> {
        None
    }
    /// Runs blocking work away from the node's thread.
    fn spawn(&self, job: Box<dyn FnOnce() + Send>);
    /// Runs blocking work that should take little longer than waking a thread would. It may do so at once.
    fn run_brief(&self, job: Box<dyn FnOnce() + Send>) {
        self.spawn(job);
    }
}

pub(crate) trait File: Send + Sync + 'static {
    fn len(&self) -> io::Result<u64>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Fills all of `bytes`.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl dyn Folder {
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
        let (reply, result) = oneshot::channel();
        self.spawn(Box::new(move || drop(reply.send(job()))));
        result.await.map_err(|_| io::Error::other("the node is stopping"))?
    }

    /// All of a file, or `None` if it is missing.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        match self.open(name, false) {
            Ok(file) => file.read(0, file.len()?).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// After a crash the file holds either its old bytes or these.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.replace_with(name, |file| file.write_at(bytes, 0))
    }

    /// After a crash the file is either as it was, or as `fill` leaves an empty one.
    pub fn replace_with(&self, name: &str, fill: impl FnOnce(&dyn File) -> io::Result<()>) -> io::Result<()> {
        let draft = format!("{name}.new");
        let file = self.open(&draft, true)?;
        file.set_len(0)?;
        fill(&*file)?;
        file.sync()?;
        self.rename(&draft, name)?;
        self.sync()
    }

    /// The error for a file that can't be trusted.
    pub fn damaged(&self, name: &str, cause: impl std::fmt::Display) -> io::Error {
        let advice = "If the other nodes are well, delete this node's data directory and start it again, and it \
                      rebuilds from them; otherwise restore a backup";
        io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged: {cause}. {advice}", self.path(name)))
    }
}

impl dyn File {
    /// Reads it from start to end.
    pub fn reader(&self) -> io::Result<impl io::Read> {
        struct Reader<'a>(&'a dyn File, std::ops::Range<u64>);

        impl io::Read for Reader<'_> {
            fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
                let len = (self.1.end - self.1.start).min(bytes.len() as u64);
                self.0.read_at(&mut bytes[..len as usize], self.1.start)?;
                self.1.start += len;
                Ok(len as usize)
            }
        }

        Ok(Reader(self, 0..self.len()?))
    }

    pub fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
        self.read_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

//! The real disk.

use std::fs::{self, DirBuilder, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;

use super::descriptors::{Refill, Reserve};
use super::folder::{File, Folder};

const NEVER: u64 = u64::MAX;
const UNCACHE_EVERY: u64 = 512 << 10;
/// A read of this size is part of a long pass, such as a merge, whose pages are not wanted again.
const LONG_READ: usize = 128 << 10;

/// A data directory that this process has locked, until the value is dropped.
pub(crate) struct DataDir {
    path: PathBuf,
    lock: fs::File,
    reserve: Arc<Reserve>,
}

/// Adds the action and the path to an error.
fn failed<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> io::Error + 'a {
    move |error| io::Error::new(error.kind(), format!("can't {action} {}: {error}", path.display()))
}

fn open(path: &Path, create: bool) -> io::Result<fs::File> {
    OpenOptions::new().read(true).write(true).create(create).mode(0o600).open(path)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

/// Creates the folder and those above it, durably.
fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path).map_err(failed("use the directory", path))?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(failed("create the directory", &path))?;
    path.ancestors().skip(1).take(missing).try_for_each(|path| sync_folder(path).map_err(failed("sync", path)))
}

impl DataDir {
    pub fn lock(path: &Path) -> io::Result<Self> {
        create_folder(path)?;
        // A mounted volume may belong to another user. The files in it are private all the same.
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        let (lock, reserve) = (path.join("lock"), Arc::new(Reserve::default()));
        let lock = open(&lock, true).map_err(failed("open", &lock))?;
        reserve.refill();
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), lock, reserve }),
            Err(TryLockError::Error(error)) => Err(failed("lock", path)(error)),
            Err(TryLockError::WouldBlock) => Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                format!("the data directory {} is locked: another node is using it", path.display()),
            )),
        }
    }

    /// Its files, with blocking work run on `runtime`.
    pub fn folder(&self, runtime: &Handle) -> Arc<dyn Folder> {
        Arc::new(Directory { path: self.path.clone(), runtime: Some(runtime.clone()), reserve: self.reserve.clone() })
    }

    /// Its files, with blocking work run by the caller.
    pub fn blocking_folder(&self) -> Arc<dyn Folder> {
        Arc::new(Directory { path: self.path.clone(), runtime: None, reserve: self.reserve.clone() })
    }

    /// Makes work that waits for a file descriptor fail instead.
    pub fn stop_waiting(&self) {
        self.reserve.stop_waiting();
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        // Closing would not do: a child process that is just being started shares the open file.
        let _ = self.lock.unlock();
    }
}

struct Directory {
    path: PathBuf,
    runtime: Option<Handle>,
    reserve: Arc<Reserve>,
}

impl Folder for Directory {
    fn folder(&self, name: &str) -> io::Result<Arc<dyn Folder>> {
        let path = self.path.join(name);
        create_folder(&path)?;
        Ok(Arc::new(Self { path, runtime: self.runtime.clone(), reserve: self.reserve.clone() }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names =
            |entries: fs::ReadDir| entries.map(|it| Ok(it?.file_name().to_string_lossy().into_owned())).collect();
        let _refill = Refill(self.reserve.clone());
        self.reserve.open(|| fs::read_dir(&self.path)).and_then(names).map_err(failed("list", &self.path))
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Arc<dyn File>> {
        let path = self.path.join(name);
        Ok(Arc::new(OpenFile {
            file: self.reserve.open(|| open(&path, create)).map_err(failed("open", &path))?,
            _refill: Refill(self.reserve.clone()),
            path,
            last_write: NEVER.into(),
            uncached: NEVER.into(),
        }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.path.join(name);
        fs::remove_file(&path).map_err(failed("delete", &path))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let to = self.path.join(to);
        fs::rename(self.path.join(from), &to).map_err(failed("replace", &to))
    }

    fn sync(&self) -> io::Result<()> {
        let _refill = Refill(self.reserve.clone());
        self.reserve.open(|| sync_folder(&self.path)).map_err(failed("sync", &self.path))
    }

    fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn free_space(&self) -> Option<u64> {
        rustix::fs::statvfs(&self.path).ok().map(|space| space.f_bavail.saturating_mul(space.f_frsize))
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        match &self.runtime {
            Some(runtime) => drop(runtime.spawn_blocking(job)),
            None => job(),
        }
    }

    fn run_brief(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }
}

struct OpenFile {
    file: fs::File,
    _refill: Refill,
    path: PathBuf,
    /// Where the latest write began.
    last_write: AtomicU64,
    /// The page cache has been told to drop everything before this offset.
    uncached: AtomicU64,
}

impl OpenFile {
    /// What is written is seldom read again, and filling the page cache with it costs more than the writes do.
    /// A `len` of zero reaches to the end of the file.
    fn uncache(&self, start: u64, len: u64) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, start, len.try_into().ok(), rustix::fs::Advice::DontNeed);
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let last_write = self.last_write.load(Relaxed);
        if last_write != NEVER {
            self.uncache(last_write, 0);
        }
    }
}

impl File for OpenFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(failed("read", &self.path))?.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len).map_err(failed("write", &self.path))
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(bytes, offset).map_err(failed("read", &self.path))?;
        if bytes.len() >= LONG_READ {
            self.uncache(offset, bytes.len() as u64);
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.last_write.store(offset, Relaxed);
        self.file.write_all_at(bytes, offset).map_err(failed("write", &self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(failed("sync", &self.path))?;
        let (last_write, uncached) = (self.last_write.load(Relaxed), self.uncached.load(Relaxed));
        if uncached == NEVER {
            self.uncached.store(last_write, Relaxed);
        } else if last_write >= uncached + UNCACHE_EVERY {
            self.uncache(0, last_write);
            self.uncached.store(last_write, Relaxed);
        }
        Ok(())
    }
}

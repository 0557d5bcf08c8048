//! What differs between operating systems.

#[cfg(not(unix))]
pub(super) use self::other::{create, inode, make_private, open_directly};
#[cfg(unix)]
pub(super) use self::unix::{create, inode, make_private, open_directly};

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
    use std::path::Path;
    use std::sync::{Arc, Mutex};
    use std::{fs, io};

    use crate::util::sync::Unpoison;

    pub(in crate::backend::disk) fn create(path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        fs::File::options().write(true).create_new(true).mode(0o600).open(path).map(drop)
    }

    /// SQLite gives the files beside it the same mode.
    pub(in crate::backend::disk) fn make_private(path: &Path) -> io::Result<()> {
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))
    }

    pub(in crate::backend::disk) fn inode(path: &Path) -> Option<u64> {
        fs::metadata(path).ok().map(|metadata| metadata.ino())
    }

    /// Closing any descriptor of a file drops SQLite's locks on it in this process. So each file gets
    /// one, which stays open until the file is deleted.
    pub(in crate::backend::disk) fn open_directly(path: &Path) -> io::Result<Arc<fs::File>> {
        static OPEN: Mutex<Vec<Arc<fs::File>>> = Mutex::new(Vec::new());
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let (mut open, wanted) = (OPEN.lock().unpoison(), identity(fs::metadata(path)?));
        open.retain(|file| !file.metadata().is_ok_and(|metadata| metadata.nlink() == 0));
        let is_wanted = |file: &&Arc<fs::File>| file.metadata().map(identity).ok() == Some(wanted);
        if let Some(file) = open.iter().find(is_wanted) {
            return Ok(file.clone());
        }
        let file = Arc::new(fs::File::options().read(true).write(true).open(path)?);
        open.push(file.clone());
        Ok(file)
    }
}

/// Here a file has its directory's access rules, and can't be deleted while it is open.
#[cfg(not(unix))]
mod other {
    use std::path::Path;
    use std::sync::Arc;
    use std::{fs, io};

    pub(in crate::backend::disk) fn create(path: &Path) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::File::create_new(path).map(drop)
    }

    pub(in crate::backend::disk) fn make_private(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(in crate::backend::disk) fn inode(_: &Path) -> Option<u64> {
        None
    }

    pub(in crate::backend::disk) fn open_directly(path: &Path) -> io::Result<Arc<fs::File>> {
        fs::File::options().read(true).write(true).open(path).map(Arc::new)
    }
}

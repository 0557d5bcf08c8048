//! What differs between operating systems.

#[cfg(not(unix))]
pub(super) use self::other::{create, inode, make_private};
#[cfg(unix)]
pub(super) use self::unix::{create, inode, make_private};

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
    use std::path::Path;
    use std::{fs, io};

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
}

/// Here a file has its directory's access rules, and can't be deleted while it is open.
#[cfg(not(unix))]
mod other {
    use std::path::Path;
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
}

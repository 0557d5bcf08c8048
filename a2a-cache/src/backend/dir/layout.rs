//! Where each file is, under names that are safe on Linux, macOS and Windows.

use std::path::{Path, PathBuf};

use sha2::Digest;

use crate::backend::Slot;
use crate::policy::CacheKey;
use crate::util::digest::digest_parts;

/// Keeps paths well within the 260 characters that Windows allows by default.
const MAX_PLAIN_NAME: usize = 40;
const MAX_HINT: usize = 15;
const NAME_DIGEST_BYTES: usize = 12;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub(super) fn namespace(&self, namespace: &str) -> PathBuf {
        self.root.join(safe_name(namespace))
    }

    pub(super) fn agent(&self, namespace: &str, agent: &str) -> PathBuf {
        self.namespace(namespace).join(safe_name(agent))
    }

    pub(super) fn answer(&self, namespace: &str, key: &CacheKey) -> PathBuf {
        self.agent(namespace, key.agent()).join(key.digest() + ".json")
    }

    /// The folder that git does not see. No safe name starts with a dot.
    pub(super) fn ignored(&self) -> PathBuf {
        self.root.join(".a2a-cache")
    }

    pub(super) fn leases(&self) -> PathBuf {
        self.ignored().join("leases")
    }

    pub(super) fn lease(&self, slot: &Slot) -> PathBuf {
        let digest = digest_parts(&[&slot.namespace, &slot.key.to_string()]).finalize();
        self.leases().join(hex::encode(digest))
    }

    pub(super) fn log(&self, namespace: &str) -> PathBuf {
        self.ignored().join("logs").join(safe_name(namespace))
    }
}

/// The name itself if every system takes it as it is. Otherwise a hint of it, `+` and a digest.
fn safe_name(name: &str) -> String {
    let is_safe = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_');
    let is_device = matches!(
        name.as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'0'..=b'9']
            | [b'l', b'p', b't', b'0'..=b'9']
    );
    if (1..=MAX_PLAIN_NAME).contains(&name.len()) && name.chars().all(is_safe) && !is_device {
        return name.to_owned();
    }
    let lowercase = name.chars().take(MAX_HINT).map(|c| c.to_ascii_lowercase());
    let hint: String = lowercase.map(|c| if is_safe(c) { c } else { '_' }).collect();
    format!("{hint}+{}", hex::encode(&digest_parts(&[name]).finalize()[..NAME_DIGEST_BYTES]))
}

/// The digest in the name of an answer's file. A file with any other name is not ours.
pub(super) fn digest_of(path: &Path) -> Option<[u8; 32]> {
    let (name, mut digest) = (path.file_name()?.to_str()?, [0; 32]);
    hex::decode_to_slice(name.strip_suffix(".json")?, &mut digest).ok().map(|()| digest)
}

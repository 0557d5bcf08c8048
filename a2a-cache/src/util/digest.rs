//! Digests of lists of texts. Stored keys are made with them, so they must not change.

use sha2::{Digest, Sha256};

/// A SHA-256 that has taken in each part after its length, so that no other list gives the same.
pub(crate) fn digest_parts(parts: &[&str]) -> Sha256 {
    parts.iter().fold(Sha256::new(), |digest, part| {
        digest.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    })
}

/// `digest_parts`, finished and in hex.
#[cfg(any(feature = "client", feature = "server"))]
#[must_use]
pub fn hex_digest(parts: &[&str]) -> String {
    let mut text = [0; 64];
    hex::encode_to_slice(digest_parts(parts).finalize(), &mut text)
        .expect("it has room for 32 bytes");
    str::from_utf8(&text).expect("hex is ASCII").to_owned()
}

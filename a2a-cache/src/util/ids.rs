//! Names that no other process picks.

/// 128 random bits, in hex.
#[must_use]
pub fn unique_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system gives random numbers");
    hex::encode(bytes)
}

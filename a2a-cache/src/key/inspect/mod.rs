//! Finds what a value holds beyond what its `Serialize` writes.
//!
//! Keys and stored results are both made by `Serialize`, which may leave out a field, the variant of
//! an untagged enum, or a secret.
//!
//! | File | Answers |
//! |---|---|
//! | `plain.rs` | Is this a type that hides nothing, and needs no inspection? |
//! | `traits.rs` | Which of `Hash`, `Debug` and `PartialEq` does the type have? |
//! | `debug_text.rs` | What does `Debug` print, whatever the order of its maps? |
//! | `outline.rs` | What does `Serialize` write, and for which types? |
//! | `frame.rs` | Is this a part of the value, or did its `Serialize` make it up? |
//! | `mask.rs` | Is this text a stand-in for a secret? |
//! | `surplus.rs` | Do `Debug` or `Hash` show more than `Serialize` wrote? |

pub(crate) mod debug_text;
mod frame;
mod mask;
mod outline;
mod plain;
pub(crate) mod surplus;
pub(crate) mod traits;

pub(crate) use self::outline::{Coverage, Outline};
pub(crate) use self::plain::is_plain;

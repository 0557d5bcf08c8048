//! What the benchmarks share: payloads, timing and tables.

#![expect(clippy::missing_panics_doc, reason = "a benchmark that goes wrong should stop")]

mod payload;
mod table;
mod timing;

pub use payload::{Chat, Message, ROTATION, Reply, chats};
pub use table::Table;
pub use timing::{Contender, race};

//! What the benchmarks share: payloads, timing and tables.

#![expect(clippy::missing_panics_doc, reason = "a benchmark that goes wrong should stop")]

mod floor;
mod payload;
mod table;
mod timing;

pub use floor::read_once;
pub use payload::{Chat, Message, ROTATION, Reply, chats, prompts, tokens};
pub use table::Table;
pub use timing::{Contender, race, race_slow};

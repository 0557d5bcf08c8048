//! What `--conversational` knows of each conversation, and how an agent is told what it has not seen.

pub(crate) mod leading;
mod marks;

pub(crate) use self::marks::{Conversations, Mark, Start, Told};

//! Whole conversations, recorded for tests and replayed.
//!
//! A *turn* is a send or a cancel. Its key is its request and the turns before it, with their answers. The caller is
//! served from the turn in both modes, under ids of the gateway's, so a test sees the same when it records and when it replays.
//!
//! | File | Job |
//! |---|---|
//! | `reply` | Serves a turn, or the task that it left, to the caller. |
//! | `catch_up` | Brings the agent to where a conversation is, if some of that was replayed. |
//! | `ask` | Gives one turn to the agent, and follows its task until that settles. |
//! | `nearest`, `used` | Explain a missing recording, and list those that were used. |
//! | `conversation` | The conversations that this process has seen. |
//! | `request`, `turn` | A turn as it is asked and stored. |
//! | `names` | Puts a name in place of each id, and ids in place of the names. |

pub(crate) mod ask;
pub(crate) mod catch_up;
mod conversation;
mod names;
pub(crate) mod nearest;
pub(crate) mod reply;
mod request;
mod turn;
mod used;

pub(crate) use self::conversation::{Conversation, History, Playing, Progress, Recordings};
pub(crate) use self::request::{Method, Reference, Request, Step};
pub(crate) use self::turn::{Answer, Turn};
pub(crate) use self::used::Used;

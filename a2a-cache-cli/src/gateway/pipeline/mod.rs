//! A request's way through the gateway. Each file uses only those below it in this table.
//!
//! | File | What happens | Next |
//! |---|---|---|
//! | `hop` | An intermediary's duties. A WebSocket gets a tunnel. | `route` |
//! | `route` | The request is read, and its caller noted. A card is served. | `recorded` or `retry`, or else `forward` |
//! | `recorded` | In a test, a turn is recorded or replayed. | `dispatch` for all else |
//! | `retry` | Under `--safe-retries`, a send is told from its earlier tries. | `first_try` or `attach`; otherwise `dispatch` |
//! | `first_try` | The outcome of a new send is kept. | `dispatch` |
//! | `attach` | A retry gets the task or the outcome of its first try. | `dispatch`, to get the task |
//! | `dispatch` | A hit's task is served. | `send`, or else `forward` |
//! | `conversation` | Under `--conversational`, a later turn is told from a first, and the agent learns of a hit. | |
//! | `aliases` | The agent gets its own ids in place of those that hits handed out. `contexts` remembers them. | |
//! | `send` | Whether the cache is used, and who may share the answer. | `waiting`, or else `forward` |
//! | `waiting` | The caller is kept informed while its `call` finds an answer or the right to run. | `respond` |
//! | `joined` | A stream gets the events of an identical send's run as they come. | `respond` |
//! | `respond` | A hit is replayed. | `run` on a miss |
//! | `uncached` | A send that is not cached is followed to its end, if the agent may write. | `forward` |
//! | `run` | The send goes to the agent, and its response to the caller. | `follow` |
//! | `follow` | The answer is read to its end, and becomes a recording. | |
//! | `call` | The send's key, and the check of its caller before a hit. | |
//! | `forward` | A request passes to the agent. | `writes` |
//! | `writes` | What the response says was changed is dropped. `obeyed` remembers the tasks that said so. | |

pub(super) mod aliases;
mod attach;
mod call;
pub(super) mod contexts;
mod conversation;
mod dispatch;
mod first_try;
mod follow;
pub(super) mod forward;
pub(super) mod hop;
mod joined;
pub(super) mod obeyed;
mod recorded;
mod respond;
mod retry;
mod route;
mod run;
mod send;
mod uncached;
mod waiting;
pub(super) mod writes;

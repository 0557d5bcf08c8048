//! What the client and the server both need to know of A2A. The core asks it one thing: whether a
//! result is an unfinished task.

#[cfg(any(feature = "client", feature = "server"))]
pub(crate) mod content;
mod unfinished;

pub(crate) use self::unfinished::is_unfinished;

//! What the client and the server both need to know of A2A. The core asks it one thing: whether a
//! result is an unfinished task.

#[cfg(any(feature = "client", feature = "server"))]
pub(crate) mod content;
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) mod ids;
#[cfg(any(feature = "client", feature = "server"))]
mod size;
mod unfinished;

pub(crate) use self::unfinished::is_unfinished;

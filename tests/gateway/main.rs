//! `a2a-cache gateway`, as a process in front of real servers.

mod caching;
mod cards;
mod operating;
mod plain;
mod soak;
mod transparent;

//! `a2a-cache gateway`, as a process in front of real servers.

mod caching;
mod canned;
mod cards;
mod counting;
mod credentials;
mod dialects;
mod operating;
mod plain;
mod soak;
mod tasks;
mod transparent;

//! `a2a-cache gateway`, as a process in front of real servers.

mod caching;
mod canned;
mod cards;
mod content;
mod counting;
mod credentials;
mod dialects;
mod format;
mod operating;
mod plain;
mod scripted;
mod sharing;
mod soak;
mod tasks;
mod transparent;
mod unnoticed;

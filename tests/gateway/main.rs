//! `a2a-cache gateway`, as a process in front of real servers.

mod caching;
mod canned;
mod cards;
mod content;
mod conversational;
mod counting;
mod credentials;
mod dialects;
mod effects_soak;
mod explaining;
mod format;
mod load;
mod operating;
mod parrot;
mod plain;
mod recorded;
mod retries;
mod scripted;
mod sharing;
mod shop;
mod soak;
mod takeover;
mod tasks;
mod transparent;
mod unnoticed;
mod writes;

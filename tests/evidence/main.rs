//! What the log says really happened, undo, bounded storage, and handing it all over.

#[path = "../common/mod.rs"]
mod common;
#[path = "../guard/served.rs"]
#[allow(dead_code, reason = "these tests use a part of it")]
mod served;

mod changed;
mod csv;
mod disk_reserve;
mod forecast;
mod formats;
mod jobs;
mod network;
mod report;
mod scratch;
mod seals;
mod small_disk;
mod storage;
mod undo;
mod undo_losses;
mod undo_metadata;
mod undo_property;
mod workshop;

//! The only path from a request to a run: check, approve, record, run, record. `run.rs` implements it.

mod execution;
mod hints;
mod input;
mod input_files;
mod keys;
mod lab_context;
mod lock_wait;
mod named_files;
mod outcome_builder;
mod packet_recorder;
mod pipeline;
mod plans;
mod programs;
mod run;
mod sandbox_pool;
mod scope_integrity;
mod scripts;
mod terminal_session;
mod trusted_files;
mod undo;
mod write_access;

pub use lab_context::{LabContext, LabContextData, ScopeOwner};
pub use run::Executor;

//! labguard as its users meet it: the real binary, on the real kernel.

#[path = "../common/mod.rs"]
mod common;

mod approval;
mod boundary;
mod confinement;
mod console;
mod custody;
mod faults;
mod front_door;
mod json_names;
mod lifetime;
mod limits;
mod log;
mod mcp;
mod network;
mod privileges;
mod project;
mod scope_files;
mod served;
mod service;
mod topologies;

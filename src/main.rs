#![no_main]
#![forbid(unsafe_code)]

labguard_sys::entry!(labguard::cli::main);

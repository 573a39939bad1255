//! Links the unwinder into the program, which then needs no shared library but the C library.

fn main() {
    // Loading `libgcc_s` is a noticeable part of a short run. The C library stays shared, for LDAP's account names.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|environment| environment == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    println!("cargo::rerun-if-changed=build.rs");
}

//! Reading files safely: as the right account, beneath one directory, up to a limit.

#![forbid(unsafe_code)]

mod directory;
mod hash;
mod lock;
mod names;
mod space;
pub mod text;

pub use directory::{DirectoryHandle, FileKind, resolve_existing_prefix};
pub use hash::{digest_reader, sha256, sha256_reader};
pub use lock::try_lock_with_timeout;
pub use names::{create_private_directory, get_persistent_id, normalize_path};
pub use space::{Capacity, DiskSpace, format_mebibytes};

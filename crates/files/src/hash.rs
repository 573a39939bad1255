//! SHA-256 in the hexadecimal form that `sha256sum` prints.

use std::io::{self, BufRead, BufReader, Read};

use sha2::{Digest, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn sha256_reader(source: impl Read) -> io::Result<String> {
    digest_reader(source).map(hex::encode)
}

pub fn digest_reader(source: impl Read) -> io::Result<[u8; 32]> {
    let mut source = BufReader::with_capacity(128 * 1024, source);
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = source.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        source.consume(length);
    }
    Ok(hasher.finalize().into())
}

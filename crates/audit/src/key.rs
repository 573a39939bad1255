//! The Ed25519 key, stored in OpenSSH's formats so that `ssh-keygen` can verify a seal.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use labguard_files::text;
use ssh_key::private::Ed25519Keypair;
use ssh_key::public::Ed25519PublicKey;
use ssh_key::{HashAlg, LineEnding, PrivateKey, SshSig};

use super::layout::KEY;
use super::state::StateDirectory;

const MAX_KEY_BYTES: u64 = 16 * 1024;
/// The namespace to pass to `ssh-keygen -Y verify -n`.
pub const SEAL_NAMESPACE: &str = "labguard-seal";

/// A domain separator, signed with the message so that a signature for one purpose is invalid for another.
#[derive(Clone, Copy)]
pub enum Purpose {
    Line,
    Head,
    /// The signature is never disclosed, only its hash.
    Input,
}

impl Purpose {
    fn prefix_message(self, message: &[u8]) -> Vec<u8> {
        let label: &[u8] = match self {
            Self::Line => b"labguard line\n",
            Self::Head => b"labguard head\n",
            Self::Input => b"labguard input\n",
        };
        [label, message].concat()
    }
}

pub struct Key(SigningKey);

impl Key {
    pub(super) fn generate() -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&labguard_sys::generate_random_bytes()?)))
    }

    pub fn read(state: &StateDirectory) -> Result<Self> {
        let path = state.path().join(KEY);
        let key = PrivateKey::from_openssh(state.read_limited(KEY, MAX_KEY_BYTES)?).ok();
        let seed = key.and_then(|key| Some(key.key_data().ed25519()?.private.to_bytes()));
        Ok(Self(SigningKey::from_bytes(
            &seed.with_context(|| format!("{} is not an Ed25519 private key", path.display()))?,
        )))
    }

    fn as_ssh(&self) -> PrivateKey {
        Ed25519Keypair::from(&self.0).into()
    }

    pub(super) fn to_text(&self) -> Result<String> {
        Ok(self.as_ssh().to_openssh(LineEnding::LF)?.to_string())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    pub(super) fn sign(&self, purpose: Purpose, message: &[u8]) -> String {
        STANDARD.encode(self.0.sign(&purpose.prefix_message(message)).to_bytes())
    }

    /// A signature in the form of `ssh-keygen -Y sign`.
    pub fn sign_seal(&self, message: &[u8]) -> Result<String> {
        Ok(self.as_ssh().sign(SEAL_NAMESPACE, HashAlg::Sha512, message)?.to_pem(LineEnding::LF)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    pub fn from_file(file: std::io::Result<std::fs::File>, path: &Path) -> Result<Self> {
        let text = text::decode(&text::read_opened(file, path, MAX_KEY_BYTES)?)?;
        Self::parse(&text).with_context(|| {
            format!("{} is not an Ed25519 public key such as signing_key.pub", path.display())
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        ssh_key::PublicKey::from_openssh(text.trim()).ok()?.key_data().ed25519()?.try_into().ok().map(Self)
    }

    fn as_ssh(&self) -> ssh_key::PublicKey {
        Ed25519PublicKey::from(self.0).into()
    }

    pub fn to_text(self) -> Result<String> {
        Ok(self.as_ssh().to_openssh()?)
    }

    pub fn fingerprint(&self) -> String {
        self.as_ssh().fingerprint(HashAlg::Sha256).to_string()
    }

    pub(super) fn is_valid_signature(&self, purpose: Purpose, message: &[u8], signature: &[u8]) -> bool {
        let signature = STANDARD.decode(signature).ok().and_then(|bytes| Signature::from_slice(&bytes).ok());
        signature.is_some_and(|signature| {
            self.0.verify_strict(&purpose.prefix_message(message), &signature).is_ok()
        })
    }

    pub fn is_valid_seal(&self, message: &[u8], signature: &[u8]) -> bool {
        SshSig::from_pem(signature)
            .is_ok_and(|signature| self.as_ssh().verify(SEAL_NAMESPACE, message, &signature).is_ok())
    }
}

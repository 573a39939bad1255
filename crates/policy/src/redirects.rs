//! The files that redirections name.

use super::checker::Checker;
use super::error::ValidationError;
use super::paths::Access;
use crate::command::Redirect;

impl Checker<'_> {
    /// Validates `redirect`, and returns it as the sandbox will apply it.
    pub(super) fn check_redirect(&mut self, redirect: &Redirect) -> Result<Redirect, ValidationError> {
        // The parser has already put `./` before a redirection's quoted `~`.
        self.quoted_tildes.clear();
        let mut checked = redirect.clone();
        match &mut checked {
            Redirect::File { path, .. } | Redirect::FromFile(path)
                if path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/") =>
            {
                return Err(ValidationError::Form(format!("only a shell can open {path}")));
            }
            Redirect::File { path, .. } => *path = self.check_sandbox_path(path, Access::Write)?,
            Redirect::FromFile(path) => *path = self.check_sandbox_path(path, Access::Read)?,
            Redirect::StderrToStdout | Redirect::FromText(_) => {}
        }
        Ok(checked)
    }
}

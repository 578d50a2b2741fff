//! Builds shell code in which users' text stays text.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Shell code, which is bytes because paths and arguments are.
#[derive(Clone, Default)]
pub(super) struct Script(Vec<u8>);

impl Script {
    /// Appends the launcher's own code.
    pub(super) fn code(&mut self, code: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(code.as_ref());
        self
    }

    /// Appends anyone's text, quoted so that it stays text.
    pub(super) fn text(&mut self, text: impl AsRef<OsStr>) -> &mut Self {
        // Only a NUL cannot be quoted, and no argument, variable or path holds one.
        self.code(shlex::bytes::try_quote(text.as_ref().as_bytes()).unwrap_or_default())
    }

    pub(super) fn export(&mut self, variables: &[(OsString, OsString)]) -> &mut Self {
        for (name, value) in variables {
            self.code("export ").text(name).code("=").text(value).code("\n");
        }
        self
    }
}

impl AsRef<[u8]> for Script {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

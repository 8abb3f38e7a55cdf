use std::fmt::Display;

/// Each holds one sentence for the user, with the remedy where there is one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be met as it stands.
    #[error("{0}")]
    Refused(String),
    /// Something broke on the way.
    #[error("{0}")]
    Failed(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// An `Err` of [`Error::Refused`], formatted.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { Err($crate::Error::Refused(format!($($message)*))) };
}

/// An `Err` of [`Error::Failed`], formatted.
#[macro_export]
macro_rules! fail {
    ($($message:tt)*) => { Err($crate::Error::Failed(format!($($message)*))) };
}

pub trait Context<T> {
    /// Turns an error into "Cannot `action`: cause."
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    #[inline]
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Failed(format!("Cannot {action}: {cause}.")))
    }
}

//! What can go wrong with the file.

use std::io;

use rusqlite::ErrorCode;

pub(super) const FORMAT: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(
        "it is not an a2a-cache file, or its header is damaged; delete it or choose another path"
    )]
    Foreign,
    #[error("it is in format {0}, and this release reads format {FORMAT}")]
    Format(i32),
    #[error("the entry is too large for its bound")]
    TooLarge,
    #[error(
        "another connection has a transaction open, so the write-ahead log can't be folded into the file"
    )]
    Held,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
}

impl Fault {
    pub(super) fn code(&self) -> Option<ErrorCode> {
        if let Self::Sql(error) = self { error.sqlite_error_code() } else { None }
    }

    /// Our statements are right for our schema, so a complaint about them means damage too.
    pub(super) fn is_damage(&self) -> bool {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
        matches!(self, Self::Sql(_))
            && matches!(
                self.code(),
                None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown)
            )
    }
}

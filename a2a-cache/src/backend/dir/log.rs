//! A namespace's latest invalidations, in a file that git does not see.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files;
use crate::backend::{BackendError, Changes, Invalidation};
use crate::policy::Target;
use crate::util::ids::unique_id;

/// Each poll reads the whole file.
const MAX_LINES: usize = 256;

/// A cursor is the id of the last line that was read. It is empty before the first invalidation.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Log {
    /// The cursor before the first of `lines`.
    start: String,
    lines: Vec<Line>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    id: String,
    target: String,
    origin: String,
}

impl Log {
    pub(super) fn read(path: &Path) -> Result<Self, BackendError> {
        let Some(bytes) = files::read(path)? else { return Ok(Self::default()) };
        // No earlier cursor fits this one, so each reader learns that it may have missed something.
        let damaged = |_| Self { start: "damaged".to_owned(), lines: Vec::new() };
        Ok(serde_json::from_slice(&bytes).unwrap_or_else(damaged))
    }

    pub(super) fn push(&mut self, Invalidation { target, origin }: &Invalidation) {
        self.lines.push(Line { id: unique_id(), target: target.to_log(), origin: origin.clone() });
        if self.lines.len() > MAX_LINES {
            self.start = self.lines.remove(0).id;
        }
    }

    pub(super) fn since(&self, cursor: Option<&str>) -> Changes {
        let cursors = || [&self.start].into_iter().chain(self.lines.iter().map(|line| &line.id));
        let end = self.lines.last().map_or(&self.start, |line| &line.id);
        let already_read = cursors().position(|id| id == cursor.unwrap_or(end));
        let parse = |line: &Line| {
            Some(Invalidation {
                target: Target::from_log(&line.target)?,
                origin: line.origin.clone(),
            })
        };
        let invalidations =
            already_read.and_then(|count| self.lines[count..].iter().map(parse).collect());
        Changes { invalidations, cursor: end.clone() }
    }
}

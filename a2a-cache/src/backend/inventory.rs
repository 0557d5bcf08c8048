//! What the operator's command needs of a backend, beyond what calls do.

use super::{Backend, BackendError};
use crate::{CacheKey, Target};

pub(crate) trait Inventory: Backend {
    /// Visits the namespace and key of each entry, at least once. Some may no longer be valid.
    fn scan(
        &self,
        namespace: Option<&str>,
        visit: &mut dyn FnMut(String, CacheKey),
    ) -> Result<(), BackendError>;

    /// Whether `scan` can do without a namespace.
    fn knows_namespaces(&self) -> bool {
        true
    }

    /// Frees the space of invalidated entries, where no later process would.
    fn free(&self, _namespace: &str, _target: &Target) -> Result<(), BackendError> {
        Ok(())
    }

    /// Advice on the settings under which tasks can be lost. Damage is an error.
    fn risks(&self) -> Result<Vec<&'static str>, BackendError>;
}

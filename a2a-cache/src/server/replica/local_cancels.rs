//! The cancels that wait for this replica's turns.

use std::collections::HashMap;
use std::sync::Mutex;

use a2a_server::ServiceParams;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What the executor's `cancel` is told of the request.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CancelRequest {
    pub metadata: Option<HashMap<String, Value>>,
    pub headers: ServiceParams,
}

/// A task's id, and the version with which the turn began.
pub(super) type TurnId = (String, u64);

/// The turns that this replica is running, each with the request that canceled it here.
#[derive(Default)]
pub(super) struct LocalCancels(pub Mutex<HashMap<TurnId, Option<CancelRequest>>>);

//! Reading the agent's answers, but only those that we could give again as they are.

use a2a::{StreamResponse, error_code};
use a2a_cache_client::{Binding, Fault, ResultReader};
use serde_json::Value;

use super::difference::Difference;
use super::{event, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unread {
    /// The agent's error, with its A2A code.
    Error(Option<i32>),
    /// Our types would drop or change something.
    Lossy,
    Malformed,
}

/// Reads the replies to one request.
pub(crate) struct AnswerReader {
    binding: Binding,
    results: ResultReader,
}

impl AnswerReader {
    pub(crate) fn new(binding: Binding) -> Self {
        Self { binding, results: ResultReader::new(binding, None) }
    }

    /// Reads the body of a reply to a send or a get, or the data of one event.
    pub(crate) fn read(&mut self, json: &[u8]) -> Result<StreamResponse, Unread> {
        let body = json::parse(json)
            .map_err(|error| if error.is_data() { Unread::Lossy } else { Unread::Malformed })?;
        let sent = self.result(body)?;
        let event = event::read(&mut self.results, self.binding, &sent).ok_or(Unread::Malformed)?;
        let written = event::write(self.binding, &event).ok_or(Unread::Lossy)?;
        // A get gives its task bare.
        let written = written.get("task").filter(|_| sent.get("id").is_some()).unwrap_or(&written);
        if Difference::between(&sent, written).matters() { Err(Unread::Lossy) } else { Ok(event) }
    }

    fn result(&self, mut body: Value) -> Result<Value, Unread> {
        if let Some(fault) = Fault::take_from(&mut body) {
            return Err(Unread::Error(fault.code()));
        }
        if !self.binding.is_json_rpc() {
            return match body["message"].as_str() {
                Some(message) => Err(Unread::Error(bare_code(&body, message))),
                None => Ok(body),
            };
        }
        let Value::Object(mut envelope) = body else { return Err(Unread::Malformed) };
        let result = envelope.remove("result").ok_or(Unread::Malformed)?;
        envelope.retain(|name, value| name != "jsonrpc" && name != "id" && !value.is_null());
        if envelope.is_empty() { Ok(result) } else { Err(Unread::Lossy) }
    }
}

/// The code of an error of HTTP+JSON 0.3. The Python SDK gives only a message.
fn bare_code(body: &Value, message: &str) -> Option<i32> {
    let code = body["code"].as_i64().and_then(|code| i32::try_from(code).ok());
    code.or_else(|| message.starts_with("Task not found").then_some(error_code::TASK_NOT_FOUND))
}

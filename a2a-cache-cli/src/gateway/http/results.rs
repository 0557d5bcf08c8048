//! Reads and changes the results in a response, one at a time, as they pass to the caller.

use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::reply_headers::is_event_stream;
use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use http::Response;

use super::body::{Reading, read_within};
use super::response_headers::OF_THE_BODY;

pub(crate) trait Editor: Send + 'static {
    /// Whether `json` is worth parsing.
    fn wants(&self, _json: &[u8]) -> bool {
        true
    }

    /// Returns whether it has changed `result`. The caller gets it only afterwards.
    fn edit(&mut self, result: &mut Json) -> impl Future<Output = bool> + Send;
}

/// A reply or an event that is longer than `limit` passes as it is.
pub(crate) async fn edit(
    response: Response<Body>,
    limit: usize,
    mut editor: impl Editor,
) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    let body = if is_event_stream(&head.headers) {
        let lines = Lines { editor, limit, line: Vec::new() };
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), lines)), async |state| {
            let (mut chunks, mut lines) = state?;
            Some(match chunks.next().await {
                Some(Ok(chunk)) => (Ok(lines.completed_by(&chunk).await), Some((chunks, lines))),
                Some(Err(error)) => (Err(error), None),
                None => (Ok(lines.line.into()), None),
            })
        }))
    } else {
        match read_within(body, Reading { limit, copies: 4, waits_for_room: true }).await {
            Ok(whole) => match edited(&mut editor, &whole).await {
                Some(json) => json.into(),
                None => return Response::from_parts(head, whole.into()),
            },
            Err(unread) => return Response::from_parts(head, unread.body),
        }
    };
    for name in OF_THE_BODY {
        head.headers.remove(name);
    }
    Response::from_parts(head, body)
}

async fn edited(editor: &mut impl Editor, json: &[u8]) -> Option<String> {
    editor.wants(json).then_some(())?;
    let mut body = Json::parse(str::from_utf8(json).ok()?)?;
    let result = if body.has("result") { body.get("result")? } else { &mut body };
    editor.edit(result).await.then(|| body.to_string())
}

struct Lines<E> {
    editor: E,
    limit: usize,
    /// The start of the next line.
    line: Vec<u8>,
}

impl<E: Editor> Lines<E> {
    async fn completed_by(&mut self, chunk: &[u8]) -> Bytes {
        let mut out = Vec::new();
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() > self.limit {
                let line = std::mem::take(&mut self.line);
                if let Some(data) = line.strip_prefix(b"data:")
                    && let Some(json) = edited(&mut self.editor, data).await
                {
                    out.extend(
                        [b"data: ", json.as_bytes(), &line[line.trim_ascii_end().len()..]].concat(),
                    );
                } else {
                    out.extend(line);
                }
            }
        }
        out.into()
    }
}

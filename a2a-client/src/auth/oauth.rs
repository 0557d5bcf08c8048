//! The client credentials grant of OAuth 2 (RFC 6749, section 4.4).

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::net::http::{Request, with_status_of};
use crate::{Access, Error, ErrorKind, Http, Token};

const MAX_REPLY_BYTES: usize = 1 << 20;

/// How an OAuth client gives its id and secret to the token endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub enum ClientAuth {
    /// In a `Basic` header, which every server must accept.
    #[default]
    #[serde(rename = "basic", alias = "client_secret_basic")]
    Basic,
    /// In the form.
    #[serde(rename = "post", alias = "client_secret_post")]
    Post,
}

/// What is sent to a token endpoint.
#[derive(Clone, Debug)]
pub struct ClientCredentials {
    /// The token endpoint.
    pub url: Url,
    /// The client's id.
    pub id: String,
    /// The client's secret.
    pub secret: SecretString,
    /// How both are sent.
    pub auth: ClientAuth,
    /// The form's other fields, such as `scope`.
    pub fields: Vec<(String, String)>,
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

impl ClientCredentials {
    fn basic(&self) -> String {
        let [id, secret] = [&self.id, self.secret.expose_secret()].map(form_encoded);
        BASE64_STANDARD.encode(format!("{id}:{secret}"))
    }

    /// The secret, in each form in which it is sent.
    pub(crate) fn secrets(&self) -> [SecretString; 3] {
        [self.secret.clone(), form_encoded(self.secret.expose_secret()).into(), self.basic().into()]
    }

    fn request(&self) -> Request {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(&self.fields);
        if self.auth == ClientAuth::Post {
            form.append_pair("client_id", &self.id);
            form.append_pair("client_secret", self.secret.expose_secret());
        } else if let Ok(mut basic) = HeaderValue::try_from(format!("Basic {}", self.basic())) {
            basic.set_sensitive(true);
            headers.insert(AUTHORIZATION, basic);
        }
        let body = Some(form.finish().into());
        Request { method: Method::POST, url: self.url.clone(), headers, body }
    }

    /// Asks through the peer's own proxy, certificates and address guard.
    pub(crate) async fn fetch(&self, http: &Http, access: &Access) -> Result<Token, Error> {
        let failed = |error: Error| {
            let cause = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
            let said = format!("the token endpoint: {}{cause}", error.kind());
            failure(access, error.is_transient(), &said)
        };
        let request = self.request();
        let sent = http.exchange(access, &request, &request.headers).await;
        let mut response = sent.map_err(failed)?;
        let body = access.read_up_to(&mut response, MAX_REPLY_BYTES).await.map_err(failed)?;
        let reply = serde_json::from_slice(&body).unwrap_or_default();
        let status = response.status();
        let token = if status.is_success() {
            token_in(&reply)
        } else {
            Err(refusal_in(&reply).unwrap_or_else(|| {
                format!("the token endpoint answered with HTTP {}", status.as_u16())
            }))
        };
        let refusal = with_status_of(&response, access.error(ErrorKind::Http));
        token.map_err(|said| {
            failure(access, refusal.is_transient(), &said).with_retry_after(refusal.retry_after())
        })
    }
}

/// It has no status, which would be taken for the peer's.
fn failure(access: &Access, is_transient: bool, said: &str) -> Error {
    let lasting = || ErrorKind::Credential(ErrorKind::Token.to_string());
    access.quoting(if is_transient { ErrorKind::Token } else { lasting() }, said)
}

/// The error never quotes the reply, which may hold a token.
fn token_in(reply: &Value) -> Result<Token, String> {
    let token = reply["access_token"].as_str().ok_or_else(|| {
        refusal_in(reply)
            .unwrap_or_else(|| "the token endpoint's reply has no `access_token`".into())
    })?;
    if reply["token_type"].as_str().is_some_and(|kind| !kind.eq_ignore_ascii_case("bearer")) {
        return Err("its `token_type` is not `Bearer`".to_owned());
    }
    // Some servers give the number as text.
    let seconds = &reply["expires_in"];
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
    let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok(lifetime.into_iter().fold(Token::new(token), Token::expires_in))
}

fn refusal_in(reply: &Value) -> Option<String> {
    let [error, description] = ["error", "error_description"].map(|field| reply[field].as_str());
    Some([error?].into_iter().chain(description).collect::<Vec<_>>().join(": "))
}

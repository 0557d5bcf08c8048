//! Which of a request's headers are in its key, and which a run that may be stored gets to see.

use std::net::Ipv4Addr;

use a2a::Message;

use super::headers::{Headers, IDEMPOTENCY_KEY, Treatment, is_credential, matches, values};
use super::recording::Unkeyed;
use crate::util::digest::hex_digest;

/// They say what a call is about, and not who makes it.
const CALL_HEADERS: [&str; 8] = [
    "a2a-extensions",
    "a2a-version",
    "accept-language",
    "idempotency-key",
    "last-event-id",
    "origin",
    "referer",
    "x-a2a-extensions",
];

/// Who gets the same answer.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sharing {
    #[default]
    PerCredential,
    PerCaller,
    Public,
}

/// An operator's choices about headers.
#[derive(Clone, Default)]
pub struct HeaderRules {
    pub sharing: Sharing,
    /// In lowercase.
    pub ignored: Vec<String>,
    /// Headers that are in the key though they are usually left out. In lowercase.
    pub keyed: Vec<String>,
    /// Whether an `Idempotency-Key` is only the id of its request, and so in no key.
    pub has_safe_retries: bool,
}

/// Who is asking: the caller, and every header that could matter.
pub struct Audience<'a> {
    pub caller: Option<&'a str>,
    /// In order of name.
    pub headers: Vec<(&'a String, &'a Vec<String>)>,
    pub sites: Vec<&'a str>,
}

/// The host name in a `host` header. Different names may serve different customers, so the name is in
/// the key. An IP address or a port only selects a replica, and is left out.
fn site(host: &str) -> Option<&str> {
    let name = host.split(':').next()?;
    (!name.starts_with('[') && name != "localhost" && name.parse::<Ipv4Addr>().is_err())
        .then_some(name)
}

impl HeaderRules {
    /// The rules for who a caller is, whatever its call is about.
    pub fn of_callers(&self) -> Self {
        let mut rules = self.clone();
        rules.ignored.extend(CALL_HEADERS.map(str::to_owned));
        rules
    }

    pub fn treatment(&self, name: &str, values: &[String], caller: Option<&str>) -> Treatment {
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return self.treatment(&name.to_ascii_lowercase(), values, caller);
        }
        let keys_credentials = match self.sharing {
            Sharing::PerCredential => true,
            Sharing::PerCaller => caller.is_none(),
            Sharing::Public => false,
        };
        match Treatment::of(name, values) {
            _ if self.keyed.iter().any(|it| matches(it, name)) => Treatment::Keyed,
            _ if self.has_safe_retries && name == IDEMPOTENCY_KEY => Treatment::ShownOnly,
            _ if !keys_credentials && is_credential(name) => Treatment::ShownOnly,
            Treatment::Keyed if self.ignored.iter().any(|it| matches(it, name)) => {
                Treatment::Hidden
            }
            usual => usual,
        }
    }

    fn sites<'a>(&self, headers: &'a Headers) -> Vec<&'a str> {
        let heeds_host = !self.ignored.iter().any(|name| name == "host");
        values(headers, "host").filter(|_| heeds_host).filter_map(site).collect()
    }

    pub fn audience<'a>(&self, headers: &'a Headers, caller: Option<&'a str>) -> Audience<'a> {
        let mut keyed: Vec<_> = headers
            .iter()
            .filter(|(name, values)| self.treatment(name, values, caller) == Treatment::Keyed)
            .collect();
        keyed.sort_unstable();
        let caller = caller.filter(|_| self.sharing != Sharing::Public);
        Audience { caller, headers: keyed, sites: self.sites(headers) }
    }

    /// What a run that may be stored sees of a request, and is not in its key.
    pub fn unkeyed(&self, message: &Message, headers: &Headers, caller: Option<&str>) -> Unkeyed {
        let mut unkeyed = Unkeyed::of(message);
        for (name, values) in headers {
            if self.treatment(name, values, caller) == Treatment::ShownOnly {
                unkeyed.add_header(name, &values.join(", "));
            }
        }
        unkeyed
    }

    /// The headers for a run that may be stored. Its `host` is the name that is in the key, if any.
    pub fn shown(&self, headers: &Headers, caller: Option<&str>) -> Headers {
        let sites: Vec<_> = self.sites(headers).into_iter().map(str::to_owned).collect();
        headers
            .iter()
            .filter(|(name, values)| self.treatment(name, values, caller) != Treatment::Hidden)
            .map(|(name, values)| (name.clone(), values.clone()))
            .chain((!sites.is_empty()).then(|| ("host".to_owned(), sites)))
            .collect()
    }
}

impl Audience<'_> {
    /// This is in the keys of stored runs.
    pub fn digest(&self) -> String {
        let pairs = self
            .headers
            .iter()
            .flat_map(|(name, values)| values.iter().flat_map(move |value| [name.as_str(), value]));
        let sites = self.sites.iter().flat_map(|site| ["host", site]);
        let caller = self.caller.unwrap_or_default();
        hex_digest(&[caller].into_iter().chain(pairs).chain(sites).collect::<Vec<_>>())
    }
}

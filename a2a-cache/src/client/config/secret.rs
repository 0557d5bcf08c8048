//! Credentials, which no error or `Debug` output shows.

use secrecy::{ExposeSecret, SecretString};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

/// A credential's text. Each `${VAR}` in it is read from the environment at every call.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

/// A header that authenticates, such as `X-Api-Key`.
#[derive(Clone, Debug)]
pub struct HeaderCredential {
    /// The header's name.
    pub name: String,
    /// Its value.
    pub value: Secret,
}

pub(super) enum Unusable {
    Unset(String),
    Malformed,
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into().into())
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Secret {
    pub(super) fn has_variable(&self) -> bool {
        self.0.expose_secret().contains("${")
    }

    /// The text with its variables filled in, and without the space that files and shells add.
    pub(super) fn reveal(&self) -> Result<SecretString, Unusable> {
        let text = self.0.expose_secret().trim();
        // Sending `$TOKEN` as the token is never what was meant.
        if text
            .strip_prefix('$')
            .is_some_and(|name| is_variable_name(name) && name == name.to_uppercase())
        {
            return Err(Unusable::Malformed);
        }
        let mut pieces = text.split("${");
        let mut revealed = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece
                .split_once('}')
                .filter(|(name, _)| is_variable_name(name))
                .ok_or(Unusable::Malformed)?;
            let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            revealed.extend([value.ok_or_else(|| Unusable::Unset(name.to_owned()))?.trim(), rest]);
        }
        if revealed.is_empty() { Err(Unusable::Malformed) } else { Ok(revealed.into()) }
    }
}

// Serde's own errors quote the value that they could not use.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)
            .map(Self::from)
            .map_err(|_| D::Error::custom("write a credential as a string"))
    }
}

impl<'de> Deserialize<'de> for HeaderCredential {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Fields {
            name: String,
            value: Secret,
        }

        let fields = Fields::deserialize(deserializer).map_err(|error| {
            let names_a_field = ["unknown field", "missing field"]
                .iter()
                .any(|start| error.to_string().starts_with(start));
            if names_a_field {
                error
            } else {
                D::Error::custom(r#"write it as header = { name = "X-Api-Key", value = "${KEY}" }"#)
            }
        })?;
        Ok(Self { name: fields.name, value: fields.value })
    }
}

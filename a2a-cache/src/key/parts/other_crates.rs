//! The types of `serde_json`, and of each crate that has a feature.

by_serde! {
    serde_json::Value, serde_json::Number, serde_json::value::RawValue,
    serde_json::Map<String, serde_json::Value>,
}

#[cfg(feature = "a2a")]
by_serde! {
    a2a::Message, a2a::Part, a2a::Role, a2a::Artifact,
    a2a::Task, a2a::TaskState, a2a::TaskStatus,
    a2a::StreamResponse, a2a::TaskArtifactUpdateEvent, a2a::TaskStatusUpdateEvent,
    a2a::SendMessageRequest, a2a::SendMessageConfiguration, a2a::SendMessageResponse,
    a2a::GetTaskRequest, a2a::ListTasksRequest, a2a::CancelTaskRequest,
    a2a::AgentCard, a2a::AgentInterface, a2a::AgentSkill,
}

#[cfg(feature = "a2a")]
parts! {
    [] a2a::PartContent => |it, encoder| {
        let variant = |name| crate::key::Fields::of_variant(encoder, "PartContent", name);
        match it {
            a2a::PartContent::Text(text) => variant("Text").newtype(text),
            a2a::PartContent::Raw(bytes) => variant("Raw").newtype(bytes),
            a2a::PartContent::Url(url) => variant("Url").newtype(url),
            a2a::PartContent::Data(data) => variant("Data").newtype(data),
        }
    };
}

#[cfg(feature = "bytes")]
parts! {
    [] bytes::Bytes => |it, encoder| crate::key::Encoded(encoder.0.blob(it));
    [] bytes::BytesMut => |it, encoder| crate::key::Encoded(encoder.0.blob(it));
}

#[cfg(feature = "chrono")]
by_serde! {
    chrono::NaiveDate, chrono::NaiveDateTime, chrono::NaiveTime,
    chrono::Month, chrono::TimeDelta, chrono::Weekday,
}

// Not for any zone: the text has only the offset, which two named zones can share.
#[cfg(feature = "chrono")]
by_serde! {
    chrono::DateTime<chrono::Utc>, chrono::DateTime<chrono::FixedOffset>, chrono::DateTime<chrono::Local>,
}

#[cfg(feature = "http")]
parts! {
    [] http::HeaderName => |it, encoder| it.as_str().encode_key(encoder);
    [] http::HeaderValue => |it, encoder| crate::key::Encoded(encoder.0.blob(it.as_bytes()));
    // The values of one name keep their order.
    [T: crate::key::KeyPart] http::HeaderMap<T> => |it, encoder| {
        let values = |name| it.get_all(name).iter().collect::<Vec<_>>();
        crate::key::Encoded(encoder.0.map(it.keys().map(|name| (name, values(name)))))
    };
    [] http::Method => |it, encoder| it.as_str().encode_key(encoder);
    [] http::StatusCode => |it, encoder| it.as_u16().encode_key(encoder);
    [] http::Uri => |it, encoder| it.to_string().encode_key(encoder);
}

#[cfg(feature = "secrecy")]
parts! {
    [T: crate::key::KeyPart + secrecy::zeroize::Zeroize + ?Sized] secrecy::SecretBox<T> => |it, encoder| {
        secrecy::ExposeSecret::expose_secret(it).encode_key(encoder)
    };
}

#[cfg(feature = "url")]
parts! {
    [] url::Url => |it, encoder| crate::key::Encoded(encoder.0.string(it.as_str()));
}

#[cfg(feature = "uuid")]
parts! {
    [] uuid::Uuid => |it, encoder| {
        let text = &mut uuid::Uuid::encode_buffer();
        crate::key::Encoded(encoder.0.string(it.hyphenated().encode_lower(text)))
    };
}

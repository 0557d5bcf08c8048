//! The types that are [`KeyPart`](super::KeyPart) already. Each has the bytes of its serialized form, if it has one.

/// For types whose `Serialize` writes all that they hold.
macro_rules! by_serde {
    ($($type:ty),* $(,)?) => {$(
        #[diagnostic::do_not_recommend]
        impl $crate::key::KeyPart for $type {
            #[inline]
            fn encode_key(&self, encoder: $crate::key::KeyEncoder<'_>) -> $crate::key::Encoded {
                $crate::key::Encoded(encoder.0.serialized(self))
            }
        }
    )*};
}

/// Implements the trait for each type, from its generics and the body of its method.
macro_rules! parts {
    ($([$($generics:tt)*] $type:ty => |$value:pat_param, $encoder:ident| $body:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $crate::key::KeyPart for $type {
            #[inline]
            fn encode_key(&self, $encoder: $crate::key::KeyEncoder<'_>) -> $crate::key::Encoded {
                let $value = self;
                $body
            }
        }
    )*};
}

mod other_crates;
mod standard;

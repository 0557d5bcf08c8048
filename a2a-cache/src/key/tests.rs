use std::collections::{BTreeMap, HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::ser::{SerializeMap, SerializeStruct};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::*;
use crate::policy::NoKey;

const LIMITS: Limits = Limits { bytes: 1 << 20, depth: 128 };

fn try_key(limits: Limits, value: &impl Serialize) -> Result<Vec<u8>, NoKey> {
    KeyWriter::with(limits, &|key| key.push(&BySerde(value)), |bytes| bytes.map(<[u8]>::to_vec))
}

fn key(value: &impl Serialize) -> Vec<u8> {
    try_key(LIMITS, value).unwrap()
}

/// Serde's data model. The alphabets are small and full of marks, so that near misses are common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Data {
    Unit,
    Bool(bool),
    U8(u8),
    I8(i8),
    U64(u64),
    I128(i128),
    F64(u64),
    Char(char),
    Str(String),
    Bytes(Vec<u8>),
    Option(Option<Box<Data>>),
    UnitStruct(&'static str),
    UnitVariant(&'static str, &'static str),
    Newtype(&'static str, Box<Data>),
    Variant(&'static str, &'static str, Box<Data>),
    Seq(Vec<Data>),
    Pair(Box<Data>, Box<Data>),
    Map(BTreeMap<Data, Data>),
    Struct(&'static str, BTreeMap<&'static str, Data>),
}

/// `Data` whose maps give their entries rotated by some places.
struct Shuffled<'a>(&'a Data, usize);

impl Serialize for Shuffled<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let sub = |data| Shuffled(data, self.1);
        match self.0 {
            Data::Unit => out.serialize_unit(),
            Data::Bool(value) => value.serialize(out),
            Data::U8(value) => value.serialize(out),
            Data::I8(value) => value.serialize(out),
            Data::U64(value) => value.serialize(out),
            Data::I128(value) => value.serialize(out),
            Data::F64(bits) => f64::from_bits(*bits).serialize(out),
            Data::Char(value) => value.serialize(out),
            Data::Str(value) => value.serialize(out),
            Data::Bytes(value) => out.serialize_bytes(value),
            Data::Option(value) => value.as_deref().map(sub).serialize(out),
            Data::UnitStruct(name) => out.serialize_unit_struct(name),
            Data::UnitVariant(name, variant) => out.serialize_unit_variant(name, 0, variant),
            Data::Newtype(name, value) => out.serialize_newtype_struct(name, &sub(value)),
            Data::Variant(name, variant, value) => {
                out.serialize_newtype_variant(name, 0, variant, &sub(value))
            }
            Data::Seq(items) => out.collect_seq(items.iter().map(sub)),
            Data::Pair(a, b) => (sub(a), sub(b)).serialize(out),
            Data::Map(entries) => {
                let mut map = out.serialize_map(None)?;
                for (key, value) in entries.iter().cycle().skip(self.1).take(entries.len()) {
                    map.serialize_entry(&sub(key), &sub(value))?;
                }
                map.end()
            }
            Data::Struct(name, fields) => {
                let mut record = out.serialize_struct(name, fields.len())?;
                for (name, value) in fields {
                    record.serialize_field(name, &sub(value))?;
                }
                record.end()
            }
        }
    }
}

fn data() -> impl Strategy<Value = Data> {
    use prop::collection::{btree_map, vec};
    let name = || prop::sample::select(&["", "a", "ab", "\u{3}"]);
    let letter = || prop::sample::select(&['a', 'b', '\0', '\u{6}', 'ÿ']);
    let floats = [0.0, -0.0, 1.0, f64::NAN].map(f64::to_bits).to_vec();
    let leaf = prop_oneof![
        Just(Data::Unit),
        Just(Data::Option(None)),
        any::<bool>().prop_map(Data::Bool),
        (0..3_u8).prop_map(Data::U8),
        (-1..2_i8).prop_map(Data::I8),
        prop::sample::select(&[0, 1, 127, 128, 129, 1 << 14, u64::MAX]).prop_map(Data::U64),
        (-1..2_i128).prop_map(Data::I128),
        prop::sample::select(floats).prop_map(Data::F64),
        letter().prop_map(Data::Char),
        vec(letter(), 0..3).prop_map(|text| Data::Str(text.into_iter().collect())),
        vec(prop::sample::select(&[0, 6, 97, 255]), 0..3).prop_map(Data::Bytes),
        name().prop_map(Data::UnitStruct),
        (name(), name()).prop_map(|(name, variant)| Data::UnitVariant(name, variant)),
    ];
    leaf.prop_recursive(4, 16, 4, move |inner| {
        let boxed = inner.clone().prop_map(Box::new);
        prop_oneof![
            boxed.clone().prop_map(|value| Data::Option(Some(value))),
            (name(), boxed.clone()).prop_map(|(name, value)| Data::Newtype(name, value)),
            (name(), name(), boxed.clone()).prop_map(|(n, v, value)| Data::Variant(n, v, value)),
            vec(inner.clone(), 0..4).prop_map(Data::Seq),
            (boxed.clone(), boxed).prop_map(|(a, b)| Data::Pair(a, b)),
            btree_map(inner.clone(), inner.clone(), 0..5).prop_map(Data::Map),
            (name(), btree_map(name(), inner, 0..3))
                .prop_map(|(n, fields)| Data::Struct(n, fields)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn keys_are_equal_if_and_only_if_values_are(values in prop::collection::vec(data(), 200)) {
        let mut seen = BTreeMap::new();
        for value in &values {
            let bytes = key(&Shuffled(value, 0));
            for places in 1..4 {
                prop_assert_eq!(&key(&Shuffled(value, places)), &bytes);
            }
            prop_assert_eq!(*seen.entry(bytes).or_insert(value), value);
        }
        // No key starts another, so joining the keys of several arguments is unambiguous too.
        for (shorter, longer) in seen.keys().zip(seen.keys().skip(1)) {
            prop_assert!(!longer.starts_with(shorter));
        }
    }
}

#[test]
fn values_that_look_alike_have_different_keys() {
    let keys = [
        key(&1),
        key(&"1"),
        key(&1.0),
        key(&0.0),
        key(&-0.0),
        key(&(1_u64 << 53)),
        key(&((1_u64 << 53) + 1)),
        key(&u128::MAX),
        key(&-1_i128),
        key(&("ab", "c")),
        key(&("a", "bc")),
        key(&None::<Option<f64>>),
        key(&Some(None::<f64>)),
        key(&Some(Some(f64::NAN))),
        key(&f64::NAN),
        key(&f64::INFINITY),
        key(&()),
        key(&vec![vec![1], vec![]]),
        key(&vec![vec![], vec![1]]),
    ];
    assert_eq!(keys.iter().collect::<HashSet<_>>().len(), keys.len());
}

#[test]
fn hash_maps_and_sets_have_one_key_whatever_their_order() {
    let set = || (0..50).collect::<HashSet<_>>();
    let map = || (0..50).map(|n| (n.to_string(), set())).collect::<HashMap<_, _>>();
    assert_eq!(key(&map()), key(&map()));
    assert_eq!(key(&map()), key(&map().into_iter().collect::<BTreeMap<_, _>>()));
}

#[test]
fn nesting_is_allowed_up_to_the_limit() {
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    assert!(try_key(LIMITS, &nested(128)).is_ok());
    assert_eq!(try_key(LIMITS, &nested(129)), Err(NoKey::TooDeep));
}

#[test]
fn endless_values_are_refused() {
    struct Circle;
    struct Stream;

    impl Serialize for Circle {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.serialize_some(self)
        }
    }

    impl Serialize for Stream {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.collect_seq(std::iter::repeat(()))
        }
    }

    assert_eq!(try_key(LIMITS, &Circle), Err(NoKey::TooDeep));
    assert_eq!(try_key(LIMITS, &Stream), Err(NoKey::TooLarge));
}

#[test]
fn each_type_has_the_bytes_of_its_serialized_form() {
    use std::collections::{BTreeSet, LinkedList, VecDeque};
    use std::ops::Bound;
    use std::sync::{Arc, Mutex, RwLock};

    macro_rules! same {
        ($($value:expr),* $(,)?) => {$(
            let value = $value;
            let part = KeyWriter::with(LIMITS, &|key| key.push(&value), |it| it.map(<[u8]>::to_vec));
            assert_eq!(part, Ok(key(&value)), stringify!($value));
        )*};
    }

    same! {
        (1_u8, -1_i64, 0.5_f32, 'x', "a", ()), (1,), [1, 2], [0_u8; 0], vec![Some(1), None],
        VecDeque::from([1]), LinkedList::from([1]), BTreeSet::from([2, 1]),
        (0..50).collect::<HashSet<_>>(), (0..50).map(|n| (n, [n])).collect::<HashMap<_, _>>(),
        BTreeMap::from([(300, "a"), (2, "b")]), Ok::<u8, u8>(1), Err::<u8, u8>(1),
        1..2, 1..=2, 1.., ..2, [Bound::Included(1), Bound::Excluded(1), Bound::Unbounded],
        Box::new(Arc::new(Mutex::new(RwLock::new(std::cell::RefCell::new(1))))),
        Arc::downgrade(&Arc::new(1)), std::cmp::Reverse(std::num::Wrapping(1)),
        std::borrow::Cow::from("a"), std::path::Path::new("/a"), std::marker::PhantomData::<u8>,
    }
}

#[test]
fn a_key_that_is_digested_as_it_comes_has_the_fingerprint_of_the_whole() {
    let lengths = [0, 1, 2047, 4000, 4093, 4094, 4095, 4096, 8190, 8192, 20_000];
    for (first, second) in lengths.iter().flat_map(|a| lengths.map(|b| (*a, b))) {
        let texts = ["a".repeat(first), "b".repeat(second)];
        let map: HashMap<_, _> = (0..).zip(&texts).collect();
        let write = |key: &mut KeyWriter| key.push(&(&texts, &map, vec![7; second], &texts));
        let mut writer = KeyWriter::default();
        let whole = writer.whole(LIMITS, &write).unwrap().to_vec();
        assert!(
            writer.fingerprint(LIMITS, &write) == Ok(Fingerprint::of(&whole)),
            "{first} {second}"
        );
        for (bytes, fits) in [(whole.len(), true), (whole.len() - 1, false)] {
            assert_eq!(writer.fingerprint(Limits { bytes, ..LIMITS }, &write).is_ok(), fits);
        }
    }
}

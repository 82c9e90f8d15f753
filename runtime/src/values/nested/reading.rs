//! Reads a value as another deserializer would, and gives the arrays inside it their elements.

use std::any::type_name;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use callsheet_protocol::buffer::Buffer;
use serde::Deserialize;
use serde::de::value::SeqDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, IntoDeserializer, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::{ARRAY_EXTENSION, IN_BUFFER, INLINE};
use crate::values::arrays::vector_of;

type Buffers = RefCell<Vec<Buffer>>;

/// Wraps a deserializer, a seed, a visitor, or what that is given.
///
/// MessagePack's reader presents an extension value as a newtype, also to a visitor that has not asked for one.
pub struct Reading<'a, X, const IS_NEWTYPE: bool = false>(pub(in crate::values) X, pub(in crate::values) &'a Buffers);

fn wrap<X>(inner: X, buffers: &Buffers) -> Reading<'_, X> {
    Reading(inner, buffers)
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Reading<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(wrap(deserializer, self.1))
    }
}

macro_rules! requests {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($name,)* wrap(visitor, self.1))
        }
    )*};
}

/// No array can be inside what these ask for.
macro_rules! leaves {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method(visitor)
        }
    )*};
}

type Name = &'static str;

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Reading<'_, D> {
    type Error = D::Error;

    leaves! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_unit deserialize_identifier
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_f32
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f64
    }
    requests! {
        deserialize_any() deserialize_ignored_any() deserialize_bytes() deserialize_byte_buf() deserialize_option()
        deserialize_seq() deserialize_map() deserialize_tuple(len: usize) deserialize_unit_struct(name: Name)
        deserialize_tuple_struct(name: Name, len: usize) deserialize_struct(name: Name, fields: &'static [Name])
        deserialize_enum(name: Name, variants: &'static [Name])
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: Name, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_newtype_struct(name, Reading::<_, true>(visitor, self.1))
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! values {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self, $($name: $type)?) -> Result<V::Value, E> {
            self.0.$method($($name)?)
        }
    )*};
}

macro_rules! accesses {
    ($($method:ident($access:ident))*) => {$(
        #[inline]
        fn $method<A: $access<'de>>(self, access: A) -> Result<V::Value, A::Error> {
            self.0.$method(wrap(access, self.1))
        }
    )*};
}

impl<'de, V: Visitor<'de>, const IS_NEWTYPE: bool> Visitor<'de> for Reading<'_, V, IS_NEWTYPE> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(formatter)
    }

    values! {
        visit_bool(value: bool) visit_f32(value: f32) visit_f64(value: f64) visit_none() visit_unit()
        visit_i8(value: i8) visit_i16(value: i16) visit_i32(value: i32) visit_i64(value: i64)
        visit_u8(value: u8) visit_u16(value: u16) visit_u32(value: u32) visit_u64(value: u64)
        visit_str(value: &str) visit_borrowed_str(value: &'de str)
        visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8])
    }
    accesses! { visit_some(Deserializer) visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess) }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        if IS_NEWTYPE {
            return self.0.visit_newtype_struct(wrap(deserializer, self.1));
        }
        let (class, width, elements) = read_extension(deserializer, self.1)?;
        // Any other visitor may do something with each element.
        let is_plain = type_name::<V>().starts_with("serde") && type_name::<V>().contains("VecVisitor");
        let elements = match if is_plain { vector_of(class, width, elements) } else { Err(elements) } {
            Ok(vector) => return Ok(vector),
            Err(elements) => elements,
        };
        let numbers = elements.chunks_exact(width.into()).map(|bytes| Number { class, bytes, error: PhantomData });
        self.0.visit_seq(SeqDeserializer::new(numbers))
    }
}

fn read_extension<'de, D: Deserializer<'de>>(deserializer: D, buffers: &Buffers) -> Result<(u8, u8, Buffer), D::Error> {
    let (tag, bytes) = <(i8, &[u8])>::deserialize(deserializer)?;
    let take = |index: &[u8]| {
        Some(std::mem::take(buffers.borrow_mut().get_mut(u32::from_le_bytes(index.try_into().ok()?) as usize)?))
    };
    let found = match (tag, bytes) {
        (ARRAY_EXTENSION, &[class, width @ 1..=8, INLINE, ref elements @ ..]) => Some((class, width, elements.into())),
        (ARRAY_EXTENSION, &[class, width @ 1..=8, IN_BUFFER, ref index @ ..]) => {
            take(index).map(|it| (class, width, it))
        }
        _ => None,
    };
    found.ok_or_else(|| D::Error::custom("it has a MessagePack extension that is no array"))
}

/// One element, for a reader that wants another type than was written.
struct Number<'a, E> {
    class: u8,
    bytes: &'a [u8],
    error: PhantomData<E>,
}

impl<E: Error> IntoDeserializer<'_, E> for Number<'_, E> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de, E: Error> Deserializer<'de> for Number<'_, E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        let bits = self.bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * self.bytes.len();
        match (self.class, self.bytes.len()) {
            (b'f', 4) => visitor.visit_f32(f32::from_bits(bits as u32)),
            (b'f', 8) => visitor.visit_f64(f64::from_bits(bits)),
            (b'i', _) => visitor.visit_i64((bits << unused).cast_signed() >> unused),
            (b'u', _) => visitor.visit_u64(bits),
            _ => Err(E::custom("it has an array of an unknown element type")),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Reading<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(wrap(seed, self.1))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Reading<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(wrap(seed, self.1))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(wrap(seed, self.1))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Reading<'a, A> {
    type Error = A::Error;
    type Variant = Reading<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(seed).map(|(name, variant)| (name, wrap(variant, self.1)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Reading<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(wrap(seed, self.1))
    }

    requests! { tuple_variant(len: usize) struct_variant(fields: &'static [Name]) }
}

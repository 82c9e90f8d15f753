//! Writes a value as another serializer would, except for the arrays inside it.

use std::cell::{Cell, RefCell};

use callsheet_protocol::buffer::Buffer;
use serde::ser::{self, Serialize, SerializeSeq, SerializeStruct, Serializer};

use super::{ARRAY_EXTENSION, IN_BUFFER, INLINE};
use crate::values::arrays::{Raw, raw_of};

/// Fewer bytes stay in the document, and a shorter vector is written as any other.
const BUFFER_BYTES_MIN: usize = 32 << 10;

/// The elements that have been taken out of a document.
#[derive(Default)]
pub(crate) struct Lifted {
    buffers: RefCell<Vec<Buffer>>,
    bytes: Cell<usize>,
    is_inline: bool,
    is_measuring: bool,
}

impl Lifted {
    /// For a document that must stand alone.
    pub fn inline() -> Self {
        Self { is_inline: true, ..Self::default() }
    }

    /// It only counts them.
    pub fn measuring() -> Self {
        Self { is_measuring: true, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub fn into_buffers(self) -> Vec<Buffer> {
        self.buffers.into_inner()
    }

    fn lift(&self, Raw { class, width, len, elements, .. }: Raw<'_>) -> Extension {
        if len < BUFFER_BYTES_MIN || self.is_inline {
            return Extension([&[class, width, INLINE][..], &elements()].concat());
        }
        let mut buffers = self.buffers.borrow_mut();
        let index = (buffers.len() as u32).to_le_bytes();
        self.bytes.set(self.bytes.get() + len);
        if !self.is_measuring {
            buffers.push(Buffer::from_owner(elements().into_owned(), width));
        }
        Extension([&[class, width, IN_BUFFER][..], &index].concat())
    }
}

struct Extension(Vec<u8>);

impl Serialize for Extension {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parts = (ARRAY_EXTENSION, serde_bytes::Bytes::new(&self.0));
        serializer.serialize_newtype_struct(rmp_serde::MSGPACK_EXT_STRUCT_NAME, &parts)
    }
}

/// Wraps a value, a serializer, or what that gives for a compound.
pub struct Writing<'a, X>(pub(in crate::values) X, pub(in crate::values) &'a Lifted);

impl<T: Serialize + ?Sized> Serialize for Writing<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match raw_of(self.0).filter(|raw| raw.shape.is_some()) {
            Some(raw) => write_raw(raw, self.1, serializer),
            None => self.0.serialize(Writing(serializer, self.1)),
        }
    }
}

/// An array has the fields that ndarray gives it, so that ndarray can read it.
fn write_raw<S: Serializer>(raw: Raw<'_>, lifted: &Lifted, serializer: S) -> Result<S::Ok, S::Error> {
    let Some(shape) = raw.shape else { return lifted.lift(raw).serialize(serializer) };
    let mut array = serializer.serialize_struct("Array", 3)?;
    array.serialize_field("v", &1_u8)?;
    array.serialize_field("dim", shape)?;
    array.serialize_field("data", &lifted.lift(raw))?;
    array.end()
}

macro_rules! plain {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
}

macro_rules! with_value {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($name,)* &Writing(value, self.1))
        }
    )*};
}

macro_rules! compound {
    ($($kind:ident $method:ident($($name:ident: $type:ty),*))*) => {$(
        type $kind = Writing<'a, S::$kind>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$kind, S::Error> {
            Ok(Writing(self.0.$method($($name),*)?, self.1))
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for Writing<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    plain! {
        serialize_bool(value: bool) serialize_char(value: char) serialize_str(value: &str) serialize_bytes(value: &[u8])
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32) serialize_i64(value: i64)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32) serialize_u64(value: u64)
        serialize_i128(value: i128) serialize_u128(value: u128) serialize_f32(value: f32) serialize_f64(value: f64)
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }
    with_value! {
        serialize_some() serialize_newtype_struct(name: Name)
        serialize_newtype_variant(name: Name, index: u32, variant: Name)
    }
    compound! {
        SerializeSeq serialize_seq(len: Option<usize>)
        SerializeTuple serialize_tuple(len: usize)
        SerializeTupleStruct serialize_tuple_struct(name: Name, len: usize)
        SerializeTupleVariant serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
        SerializeMap serialize_map(len: Option<usize>)
        SerializeStruct serialize_struct(name: Name, len: usize)
        SerializeStructVariant serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
    }

    /// A vector comes here whatever has been put around it.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        if let Some(raw) = raw_of(&items).filter(|raw| raw.shape.is_none() && raw.len >= BUFFER_BYTES_MIN) {
            return write_raw(raw, self.1, self.0);
        }
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        let mut sequence = self.serialize_seq(most.filter(|most| *most == least))?;
        items.try_for_each(|item| sequence.serialize_element(&item))?;
        sequence.end()
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! compounds {
    ($($kind:ident: $($method:ident($($key:ident)?))*;)*) => {$(
        impl<C: ser::$kind> ser::$kind for Writing<'_, C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), C::Error> {
                    self.0.$method($($key,)? &Writing(value, self.1))
                }
            )*

            #[inline]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.0.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(key);
    SerializeStructVariant: serialize_field(key);
}

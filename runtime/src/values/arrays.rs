//! The fast path for numeric arrays and vectors: a shape and raw elements, with no copy on either side.
//!
//! These types implement serde's traits like any other, so they are told apart by their `TypeId`, which the compiler
//! resolves for each type.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use callsheet_protocol::buffer::{Buffer, Format, Payload};
use ndarray::{Array, Array1, ArrayView, Dimension, Ix1, Ix2, Ix3, IxDyn};

trait Element: Pod + Send + Sync {
    const FORMAT: Format;
}

macro_rules! elements {
    ($($element:ty: $class:literal),*) => {$(
        impl Element for $element {
            const FORMAT: Format = Format::Array { class: $class, width: size_of::<$element>() as u8 };
        }
    )*};
}
elements!(f64: b'f', f32: b'f', i64: b'i', i32: b'i', u64: b'u', u32: b'u', u8: b'u');

trait Dense: Sized + Send + Sync + 'static {
    type Element: Element;
    fn shape(&self) -> Vec<usize>;
    /// `None` unless the elements lie in row order.
    fn elements(&self) -> Option<&[Self::Element]>;
    fn copy_in_row_order(&self) -> Vec<Self::Element>;
    fn fits(shape: &[usize]) -> bool;
    fn assemble(shape: &[usize], elements: Vec<Self::Element>) -> Option<Self>;
}

impl<E: Element, D: Dimension + 'static> Dense for Array<E, D> {
    type Element = E;

    fn shape(&self) -> Vec<usize> {
        self.raw_dim().slice().to_vec()
    }

    fn elements(&self) -> Option<&[E]> {
        self.as_slice()
    }

    fn copy_in_row_order(&self) -> Vec<E> {
        self.as_standard_layout().into_owned().into_raw_vec_and_offset().0
    }

    fn fits(shape: &[usize]) -> bool {
        D::NDIM.is_none_or(|axes| axes == shape.len())
    }

    fn assemble(shape: &[usize], elements: Vec<E>) -> Option<Self> {
        Array::from_shape_vec(shape, elements).ok()?.into_dimensionality().ok()
    }
}

impl<E: Element> Dense for Vec<E> {
    type Element = E;

    fn shape(&self) -> Vec<usize> {
        vec![self.len()]
    }

    fn elements(&self) -> Option<&[E]> {
        Some(self)
    }

    fn copy_in_row_order(&self) -> Vec<E> {
        self.clone()
    }

    fn fits(shape: &[usize]) -> bool {
        Array1::<E>::fits(shape)
    }

    fn assemble(_: &[usize], elements: Vec<E>) -> Option<Self> {
        Some(elements)
    }
}

/// Evaluates `$body` with `$dense` standing for each dense type in turn.
macro_rules! each_dense {
    ($dense:ident => $body:block) => {
        each_dense!(@ $dense $body f64 f32 i64 i32 u64 u32 u8)
    };
    (@ $dense:ident $body:block $($element:ty)*) => {$(
        { type $dense = Vec<$element>; $body }
        { type $dense = Array<$element, Ix1>; $body }
        { type $dense = Array<$element, Ix2>; $body }
        { type $dense = Array<$element, Ix3>; $body }
        { type $dense = Array<$element, IxDyn>; $body }
    )*};
}

pub(super) type Object = Arc<dyn Any + Send + Sync>;

/// The fast path of one type.
#[derive(Clone, Copy)]
pub(super) struct DenseCodec {
    pub size: fn(&dyn Any) -> u64,
    pub share: fn(Object) -> Payload,
    pub copy: fn(&dyn Any) -> Payload,
    pub shape: fn(&Payload) -> Option<Vec<usize>>,
    /// Fills an `Option` of the type. It takes the buffer only if the payload fits.
    pub take: fn(&mut Payload, &mut dyn Any),
}

/// The fast path of `T`, if it has one.
#[inline]
pub(super) fn codec_of<T: 'static>() -> Option<DenseCodec> {
    find(std::any::TypeId::of::<T>())
}

#[inline]
fn find(wanted: std::any::TypeId) -> Option<DenseCodec> {
    each_dense!(A => {
        if wanted == std::any::TypeId::of::<A>() {
            return Some(DenseCodec { size: size::<A>, share: share::<A>, copy: copy::<A>, shape: shape_as::<A>, take: take::<A> });
        }
    });
    None
}

const CHOSEN_BY_TYPE: &str = "the codec was chosen by this type's id";

fn size<A: Dense>(array: &dyn Any) -> u64 {
    let shape = array.downcast_ref::<A>().expect(CHOSEN_BY_TYPE).shape();
    (shape.iter().product::<usize>() * size_of::<A::Element>()) as u64
}

fn share<A: Dense>(array: Object) -> Payload {
    let array: Arc<A> = array.downcast().expect(CHOSEN_BY_TYPE);
    if array.elements().is_some() { payload(array.shape(), array) } else { copy::<A>(&*array) }
}

fn copy<A: Dense>(array: &dyn Any) -> Payload {
    let array: &A = array.downcast_ref().expect(CHOSEN_BY_TYPE);
    payload(array.shape(), Arc::new(array.copy_in_row_order()))
}

fn payload<A: Dense>(shape: Vec<usize>, array: Arc<A>) -> Payload {
    struct Elements<A>(Arc<A>);
    impl<A: Dense> AsRef<[u8]> for Elements<A> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(self.0.elements().unwrap_or_default())
        }
    }
    let header: Vec<u8> = shape.iter().flat_map(|&length| (length as u64).to_le_bytes()).collect();
    let buffer = Buffer::from_owner(Elements(array), size_of::<A::Element>() as u8);
    Payload { format: A::Element::FORMAT, header: header.into(), buffers: vec![buffer] }
}

/// The payload's shape, if it is a whole array of this type.
fn shape_as<A: Dense>(payload: &Payload) -> Option<Vec<usize>> {
    let shape: Vec<usize> =
        payload.header.as_chunks().0.iter().map(|&axis| u64::from_le_bytes(axis) as usize).collect();
    let bytes = shape.iter().try_fold(size_of::<A::Element>(), |bytes, &length| bytes.checked_mul(length))?;
    let is_whole = matches!(&payload.buffers[..], [buffer] if buffer.len() == bytes);
    (payload.format == A::Element::FORMAT && A::fits(&shape) && is_whole).then_some(shape)
}

fn take<A: Dense>(payload: &mut Payload, into: &mut dyn Any) {
    let array = shape_as::<A>(payload).and_then(|shape| A::assemble(&shape, payload.buffers.pop()?.into_vec()));
    *into.downcast_mut::<Option<A>>().expect(CHOSEN_BY_TYPE) = array;
}

/// An array whose elements stay in shared memory.
pub struct MappedArray<E, D> {
    buffer: Buffer,
    shape: D,
    elements: PhantomData<E>,
}

impl<E: 'static, D: Dimension + 'static> MappedArray<E, D> {
    pub(super) fn new(payload: &Payload) -> Option<Self> {
        let buffer = payload.buffers.first().filter(|buffer| buffer.is_mapped())?.clone();
        let shape = D::from_dimension(&IxDyn(&(codec_of::<Array<E, D>>()?.shape)(payload)?))?;
        Some(Self { buffer, shape, elements: PhantomData })
    }

    pub(crate) fn view(&self) -> ArrayView<'_, E, D> {
        // SAFETY: having a dense codec makes `E` a plain number, the buffer holds exactly this shape of them, a mapped
        // buffer is aligned to 64 bytes, and nothing writes to a buffer that is shared.
        unsafe { ArrayView::from_shape_ptr(self.shape.clone(), self.buffer.as_ptr().cast()) }
    }
}

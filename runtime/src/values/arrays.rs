//! The fast path for numeric arrays and vectors: a shape and raw elements, with no copy on either side.
//!
//! These types implement serde's traits like any other, so they are told apart by their `TypeId`, which the compiler
//! resolves for each type.

use std::any::{Any, TypeId, type_name};
use std::borrow::Cow;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::{Arc, LazyLock};

use bytemuck::Pod;
use callsheet_protocol::buffer::{Buffer, Format, Payload};
use ndarray::{Array, Array1, ArrayView, Dimension, Ix0, Ix1, Ix2, Ix3, Ix4, Ix5, Ix6, IxDyn};
use rustc_hash::FxHashMap;

trait Element: Pod + Send + Sync {
    const CLASS: u8;
    const FORMAT: Format = Format::Array { class: Self::CLASS, width: size_of::<Self>() as u8 };
}

macro_rules! elements {
    ($($element:ty: $class:literal),*) => {$(
        impl Element for $element {
            const CLASS: u8 = $class;
        }
    )*};
}
elements!(f64: b'f', f32: b'f', i64: b'i', i32: b'i', u64: b'u', u32: b'u', u8: b'u');

trait Dense: Sized + Send + Sync + 'static {
    type Element: Element;
    fn shape(&self) -> Vec<usize>;
    /// A vector has none.
    fn axes(&self) -> Option<&[usize]>;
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

    fn axes(&self) -> Option<&[usize]> {
        Some(Array::shape(self))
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

    fn axes(&self) -> Option<&[usize]> {
        None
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
        { type $dense = Array<$element, Ix0>; $body }
        { type $dense = Array<$element, Ix1>; $body }
        { type $dense = Array<$element, Ix2>; $body }
        { type $dense = Array<$element, Ix3>; $body }
        { type $dense = Array<$element, Ix4>; $body }
        { type $dense = Array<$element, Ix5>; $body }
        { type $dense = Array<$element, Ix6>; $body }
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
    find(TypeId::of::<T>())
}

#[inline]
fn find(wanted: TypeId) -> Option<DenseCodec> {
    each_dense!(A => {
        if wanted == TypeId::of::<A>() {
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
    Payload::new(A::Element::FORMAT, header.into(), vec![buffer])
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

/// An array or a vector inside another value.
pub(super) struct Raw<'a> {
    pub class: u8,
    pub width: u8,
    /// A vector has none.
    pub shape: Option<&'a [usize]>,
    /// In bytes.
    pub len: usize,
    /// In row order.
    pub elements: Box<dyn FnOnce() -> Cow<'a, [u8]> + 'a>,
}

/// A reference without its type.
struct Erased<'a> {
    address: *const (),
    borrow: PhantomData<&'a ()>,
}

/// It is only given a value of the type that it is listed under.
type ReadRaw = fn(Erased<'_>) -> Raw<'_>;

fn raw<A: Dense>(array: &A) -> Raw<'_> {
    let copy = || bytemuck::cast_slice(&array.copy_in_row_order()).to_vec().into();
    let elements = Box::new(move || array.elements().map_or_else(copy, |all| bytemuck::cast_slice(all).into()));
    let (class, width) = (A::Element::CLASS, size_of::<A::Element>() as u8);
    Raw { class, width, shape: array.axes(), len: size::<A>(array) as usize, elements }
}

/// Serde passes the items of a collection as references.
static RAW_READERS: LazyLock<FxHashMap<TypeId, ReadRaw>> = LazyLock::new(|| {
    let mut readers = FxHashMap::<TypeId, ReadRaw>::default();
    each_dense!(A => {
        // SAFETY: see `ReadRaw`.
        readers.insert(TypeId::of::<A>(), |value| raw(unsafe { &*value.address.cast::<A>() }));
        // SAFETY: the same.
        readers.insert(TypeId::of::<&A>(), |value| raw(unsafe { *value.address.cast::<&A>() }));
    });
    readers
});

/// `None` for any other type. The compiler can tell most of those by their names.
#[inline]
pub(super) fn raw_of<T: ?Sized>(value: &T) -> Option<Raw<'_>> {
    let name = type_name::<T>().strip_prefix('&').unwrap_or(type_name::<T>());
    let may_be_dense = name.starts_with("alloc::vec::Vec<") || name.starts_with("ndarray::");
    let read = may_be_dense.then(|| RAW_READERS.get(&typeid::of::<T>()))??;
    Some(read(Erased { address: std::ptr::from_ref(value).cast(), borrow: PhantomData }))
}

/// Takes the elements over if `T` is a vector of them.
pub(super) fn vector_of<T>(class: u8, width: u8, elements: Buffer) -> Result<T, Buffer> {
    let mut vector = MaybeUninit::<T>::uninit();
    // SAFETY: the place is for a `T`, and it has been written if that succeeds.
    unsafe {
        write_vector(typeid::of::<T>(), Format::Array { class, width }, elements, vector.as_mut_ptr().cast())
            .map(|()| vector.assume_init())
    }
}

/// # Safety
/// `place` must be valid for a write of the type that has this id.
unsafe fn write_vector(id: TypeId, format: Format, elements: Buffer, place: *mut ()) -> Result<(), Buffer> {
    macro_rules! each_element {
        ($($element:ty)*) => {$(
            if (id, format) == (TypeId::of::<Vec<$element>>(), <$element>::FORMAT) {
                // SAFETY: the id says that this is the type, which has no lifetimes.
                unsafe { place.cast::<Vec<$element>>().write(elements.into_vec()) };
                return Ok(());
            }
        )*};
    }
    each_element!(f64 f32 i64 i32 u64 u32 u8);
    Err(elements)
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

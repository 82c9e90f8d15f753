//! What may be passed for a parameter, checked at compile time.

use std::marker::PhantomData;

use callsheet_runtime::{Argument, Data, Encoded};

use crate::{Call, Remote};

/// Something that can be passed where a task or method takes a `T`.
///
/// That is a `T`, a [`Remote<T>`], a [`Call<T>`], or a reference to one of these. For a `Vec<T>` it may also be a
/// vector or slice of futures or calls, and for a `String` a `&str`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for a parameter of type `{T}`",
    label = "expected a `{T}`, a `Remote<{T}>`, or a reference to either"
)]
pub trait Arg<T> {
    #[doc(hidden)]
    fn into_argument(self) -> Argument;
}

impl<T: Data> Arg<T> for T {
    fn into_argument(self) -> Argument {
        Encoded::from_owned(self).into()
    }
}

impl<T: Data> Arg<T> for &T {
    fn into_argument(self) -> Argument {
        Encoded::from_ref(self).into()
    }
}

impl Arg<String> for &str {
    fn into_argument(self) -> Argument {
        Encoded::from_owned(self.to_owned()).into()
    }
}

impl<T: Data + Clone> Arg<Vec<T>> for &[T] {
    fn into_argument(self) -> Argument {
        Encoded::from_owned(self.to_vec()).into()
    }
}

macro_rules! deferred_arguments {
    ($($deferred:ident),*) => {$(
        impl<T> Arg<T> for $deferred<T> {
            fn into_argument(self) -> Argument {
                self.expression().into()
            }
        }

        impl<T> Arg<T> for &$deferred<T> {
            fn into_argument(self) -> Argument {
                self.expression().into()
            }
        }

        impl<T> Arg<Vec<T>> for &[$deferred<T>] {
            fn into_argument(self) -> Argument {
                self.iter().map($deferred::expression).collect()
            }
        }

        impl<T> Arg<Vec<T>> for &Vec<$deferred<T>> {
            fn into_argument(self) -> Argument {
                Arg::<Vec<T>>::into_argument(&self[..])
            }
        }

        impl<T> Arg<Vec<T>> for Vec<$deferred<T>> {
            fn into_argument(self) -> Argument {
                Arg::<Vec<T>>::into_argument(&self[..])
            }
        }
    )*};
}
deferred_arguments!(Remote, Call);

/// The arguments for the parameters `P`, a tuple of up to twelve types: `()` for none, an [`Arg`] alone for one, and
/// a tuple of them for more.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not match the parameters `{P}`",
    label = "pass `()` for no parameter, the argument alone for one, and a tuple for more"
)]
pub trait Args<P> {
    /// Serialises the values among them, once for any number of calls.
    fn encode(self) -> Arguments<P>;
}

/// Arguments that are ready to send. Cloning shares them.
pub struct Arguments<P> {
    pub(crate) list: Vec<Argument>,
    parameters: PhantomData<fn() -> P>,
}

impl<P> Arguments<P> {
    fn new(list: Vec<Argument>) -> Self {
        Self { list, parameters: PhantomData }
    }
}

impl<P> Clone for Arguments<P> {
    fn clone(&self) -> Self {
        Self::new(self.list.clone())
    }
}

pub trait Sealed {}

/// A list of parameters with at least one. It lets a library supply the first argument, and its user the others.
pub trait SplitFirst: Sized + Sealed {
    /// The type of the first parameter.
    type First;
    /// The tuple of the others.
    type Rest;

    /// Puts an argument in front of the others.
    fn join(first: impl Arg<Self::First>, rest: &Arguments<Self::Rest>) -> Arguments<Self> {
        Arguments::new([first.into_argument()].into_iter().chain(rest.list.iter().cloned()).collect())
    }
}

impl Args<()> for () {
    fn encode(self) -> Arguments<()> {
        Arguments::new(Vec::new())
    }
}

impl<T, A: Arg<T>> Args<(T,)> for A {
    fn encode(self) -> Arguments<(T,)> {
        Arguments::new(vec![self.into_argument()])
    }
}

impl<T> Sealed for (T,) {}

impl<T> SplitFirst for (T,) {
    type First = T;
    type Rest = ();
}

macro_rules! tuples {
    ($last:ident $last_argument:ident) => {};
    ($first:ident $first_argument:ident $($parameter:ident $argument:ident)+) => {
        impl<$first, $first_argument: Arg<$first>, $($parameter, $argument: Arg<$parameter>),+>
            Args<($first, $($parameter),+)> for ($first_argument, $($argument),+)
        {
            #[allow(non_snake_case, reason = "the type parameters double as variable names")]
            fn encode(self) -> Arguments<($first, $($parameter),+)> {
                let ($first_argument, $($argument),+) = self;
                Arguments::new(vec![$first_argument.into_argument(), $($argument.into_argument()),+])
            }
        }

        impl<$first, $($parameter),+> Sealed for ($first, $($parameter),+) {}

        impl<$first, $($parameter),+> SplitFirst for ($first, $($parameter),+) {
            type First = $first;
            type Rest = ($($parameter,)+);
        }

        tuples!($($parameter $argument)+);
    };
}
tuples!(T1 A1 T2 A2 T3 A3 T4 A4 T5 A5 T6 A6 T7 A7 T8 A8 T9 A9 T10 A10 T11 A11 T12 A12);

//! What a record file holds.

use std::fmt;
use std::str::FromStr;

use bytemuck::Pod;
use callsheet::{Error, Result};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::invalid;

/// As in NumPy 1.
pub(super) const AXES_MAX: usize = 32;

/// A number that a field can hold.
pub trait Element: Pod + sealed::Sealed {
    /// Its type, as a value.
    const TYPE: ElementType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($variant:ident $element:ident),*) => {
        /// The type of a field's numbers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($element), "`")] $variant),*
        }

        impl ElementType {
            /// How many bytes one number takes.
            pub fn bytes(self) -> usize {
                match self { $(Self::$variant => size_of::<$element>()),* }
            }
        }

        impl fmt::Display for ElementType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => stringify!($element)),* })
            }
        }

        impl FromStr for ElementType {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $(stringify!($element) => Ok(Self::$variant),)*
                    _ => Err(invalid(format!("`{name}` is not one of the types {}", [$(stringify!($element)),*].join(", ")))),
                }
            }
        }

        $(
            impl sealed::Sealed for $element {}

            impl Element for $element {
                const TYPE: ElementType = ElementType::$variant;
            }
        )*
    };
}
elements!(U8 u8, U32 u32, U64 u64, I32 i32, I64 i64, F32 f32, F64 f64);

/// A named series of rows, each a tensor.
///
/// At level 0 there is a row for each sample. A row of a higher level is shared by consecutive rows of the level below,
/// as one user is by the adverts shown to them, and that level's [count](Self::count) says by how many.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// Its name.
    pub name: String,
    /// The type of its numbers.
    #[serde(rename = "type")]
    pub element_type: ElementType,
    /// Its level.
    pub level: u8,
    /// Whether it is its level's count.
    pub is_count: bool,
    /// The shape of a row, with `None` for a length that varies. Unless it is declared, the writer notes what it sees.
    pub shape: Option<Vec<Option<usize>>>,
    /// What its positions or codes stand for, such as the names of columns or classes. It may be empty.
    pub names: Vec<String>,
}

impl Field {
    /// A field of level 0, whose rows may have any shapes with the same number of axes.
    pub fn new(name: impl Into<String>, element_type: ElementType) -> Self {
        Self { name: name.into(), element_type, level: 0, is_count: false, shape: None, names: Vec::new() }
    }

    /// The `u32` for each row of a level above 0 that says how many rows of the level below it covers.
    pub fn count(name: impl Into<String>, level: u8) -> Self {
        Self { is_count: true, ..Self::new(name, ElementType::U32).with_level(level).with_shape([]) }
    }

    /// Sets its level.
    #[must_use]
    pub fn with_level(self, level: u8) -> Self {
        Self { level, ..self }
    }

    /// Declares the shape of a row, so that any other is refused.
    #[must_use]
    pub fn with_shape(self, shape: impl IntoIterator<Item = Option<usize>>) -> Self {
        Self { shape: Some(shape.into_iter().collect()), ..self }
    }

    /// Sets what its positions or codes stand for.
    #[must_use]
    pub fn with_names(self, names: Vec<String>) -> Self {
        Self { names, ..self }
    }

    /// Whether its rows can differ in shape.
    pub fn is_ragged(&self) -> bool {
        self.axes().contains(&None)
    }

    pub(super) fn axes(&self) -> &[Option<usize>] {
        self.shape.as_deref().unwrap_or_default()
    }

    pub(super) fn allows(&self, lengths: impl ExactSizeIterator<Item = usize>) -> bool {
        let fits = |(axis, length): (&Option<usize>, usize)| axis.is_none_or(|fixed| fixed == length);
        self.axes().len() == lengths.len() && self.axes().iter().zip(lengths).all(fits)
    }

    /// Widens its shape to allow another with as many axes.
    pub(super) fn widen(&mut self, other: impl Iterator<Item = Option<usize>>) {
        match &mut self.shape {
            Some(shape) => {
                shape.iter_mut().zip(other).filter(|(own, other)| *own != other).for_each(|(own, _)| *own = None)
            }
            None => self.shape = Some(other.collect()),
        }
    }
}

/// Fields that are known to fit together.
#[derive(Clone, Debug)]
pub(super) struct Fields {
    pub all: Vec<Field>,
    /// The position of the count of level 1, of level 2 and so on.
    pub counts: Vec<usize>,
    /// The position of a field of level 0.
    pub first_of_samples: usize,
}

impl Fields {
    pub fn new(all: Vec<Field>) -> Result<Self> {
        let mut names = FxHashSet::default();
        for field in &all {
            let is_fit_count =
                field.level > 0 && field.element_type == ElementType::U32 && field.shape == Some(Vec::new());
            let fault = match field {
                _ if !names.insert(&field.name) => "is named twice",
                _ if field.axes().len() > AXES_MAX => "has over 32 axes",
                Field { is_count: true, .. } if !is_fit_count => {
                    "is a count, and so must be one u32 at a level above 0"
                }
                _ => continue,
            };
            return Err(invalid(format!("the field `{}` {fault}", field.name)));
        }
        let count_of = |level: u8| {
            let mut counts = (0..all.len()).filter(|&at| all[at].is_count && all[at].level == level);
            let only = counts.next().filter(|_| counts.next().is_none());
            only.ok_or_else(|| invalid(format!("level {level} needs exactly one count field")))
        };
        let top = all.iter().map(|field| field.level).max().unwrap_or(0);
        let counts = (1..=top).map(count_of).collect::<Result<_>>()?;
        let first_of_samples = all.iter().position(|field| field.level == 0);
        Ok(Self {
            first_of_samples: first_of_samples.ok_or_else(|| invalid("some field must have level 0"))?,
            counts,
            all,
        })
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        self.all.iter().position(|field| field.name == name).ok_or_else(|| {
            let names = crate::read::listed(self.all.iter().map(|field| format!("`{}`", field.name)));
            invalid(format!("there is no field `{name}`; the fields are {names}"))
        })
    }
}

/// A field's shape for people, such as `[3, *]`.
pub fn shape_text(field: &Field) -> String {
    let axes: Vec<_> =
        field.axes().iter().map(|axis| axis.map_or("*".to_owned(), |length| length.to_string())).collect();
    format!("[{}]", axes.join(", "))
}

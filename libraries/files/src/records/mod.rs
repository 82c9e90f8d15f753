//! Record files of named, typed tensors, and the feeder that turns them into batches for trainers.
//!
//! ```
//! use callsheet_files::records::{ElementType, Field, Plan, RecordWriter};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("train.records");
//! let mut writer = RecordWriter::create(&path, [Field::new("x", ElementType::F32), Field::new("y", ElementType::U32)])?;
//! for y in 0..10u32 {
//!     writer.write_sample(&[("x", [0.5f32; 300].as_slice().into()), ("y", y.into())])?;
//! }
//! writer.finish()?;
//!
//! for batch in Plan::new([&path]).with_epochs(2).with_batch_size(4).with_shuffle(7).feed(0, 1)? {
//!     let batch = batch?;
//!     assert_eq!(batch.field("x")?.view::<f32>()?.shape(), [batch.samples(), 300]);
//! }
//! # Ok::<(), callsheet_client::Error>(())
//! ```

mod batch;
mod convert;
mod feeder;
pub(crate) mod field;
mod file;
mod packer;
mod tensor;
mod writer;

pub use batch::Batch;
pub use convert::convert;
pub use feeder::{Feeder, Plan};
pub use field::{Element, ElementType, Field};
pub use file::RecordFile;
pub use tensor::{Tensor, Value};
pub use writer::RecordWriter;

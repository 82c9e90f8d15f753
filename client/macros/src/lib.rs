//! The `task`, `actor`, `main` and `test` attributes. Use them through the `callsheet` crate.

mod actor;
mod entry_point;
mod options;
mod signature;
mod task;
mod test;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Makes a function a task that `Client::submit` and `Client::map` take.
///
/// Each parameter is an owned `Data` type or borrows one: `&T`, `&str`, `&[T]`, `Vec<&T>` or an ndarray `ArrayView`.
/// A borrowed input is shared with the worker's store, and an owned one is a copy. The function may return any `Data`
/// type, or a `Result` of one whose error converts to a `Box<dyn Error>`. An alias counts as a `Result` if it is named
/// so, or is written like `AppResult<T>`.
///
/// An error that serde can write comes back as itself, from `Error::downcast`.
///
/// A generic function lists its types, as in `#[task(types(f32, f64))]`, and is submitted as `norm::<f32>`. With several
/// parameters, each entry is a tuple.
///
/// The name becomes a constant, which can still be called like the function; as with any constant, a variable in
/// scope cannot have the same name.
///
/// A task runs only on workers of the very same build. A library can write `#[task(version = "1")]` instead, so that
/// any program which links that version can run it.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// #[callsheet::task]
/// fn parse(text: &str, radix: u32) -> Result<u64, std::num::ParseIntError> {
///     u64::from_str_radix(text, radix)
/// }
///
/// # #[callsheet::main]
/// # fn main() -> callsheet::Result<()> {
/// # let client = Client::local()?;
/// assert_eq!(client.submit(parse, ("ff", 16)).wait()?, 255);
/// assert_eq!(client.submit(parse, ("ff", 10)).wait().unwrap_err().kind(), callsheet::ErrorKind::Failed);
/// assert_eq!(parse("11", 2), Ok(3)); // runs here
/// # Ok(())
/// # }
/// ```
#[proc_macro_attribute]
pub fn task(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = task::expand(&parse_macro_input!(options), parse_macro_input!(item));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes the type of this `impl` block an actor.
///
/// The block needs a `new`, which returns `Self` or a `Result` of it. The type gains `spawn(&client, ..)` and
/// `spawn_named(&client, name, ..)`, which take `new`'s arguments and return a `Handle`. Every method in the block
/// that takes `&self` or `&mut self` can be called on the handle; put helpers in another block. Parameters, results,
/// `version` and `types` are as for a task, and a method may also return an `Answer`.
///
/// `new` and methods may be `async`, and use tokio. Calls of `&self` methods then overlap while they await. A call of
/// a `&mut self` method waits for those before it, and runs alone.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// struct Stack(Vec<String>);
///
/// #[callsheet::actor]
/// impl Stack {
///     fn new() -> Self {
///         Self(Vec::new())
///     }
///
///     fn push(&mut self, item: String) {
///         self.0.push(item);
///     }
///
///     fn pop(&mut self) -> Answer<String> {
///         self.0.pop().map_or(Answer::NotYet, Answer::Ready)
///     }
/// }
///
/// # #[callsheet::main]
/// # fn main() -> callsheet::Result<()> {
/// # let client = Client::local()?;
/// let stack = Stack::spawn(&client)?;
/// let popped = stack.pop(); // parked until there is an item
/// stack.push("action");
/// assert_eq!(popped.wait()?, "action");
/// # Ok(())
/// # }
/// ```
#[proc_macro_attribute]
pub fn actor(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = actor::expand(&parse_macro_input!(options), parse_macro_input!(item));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a program serve as its own scheduler and workers.
///
/// A local cluster starts copies of the program, which then never reach the body of `main`. By hand,
/// `PROGRAM --callsheet worker` does the same. Put this above `#[tokio::main]` and the like.
///
/// It also installs `callsheet::Allocator`; write `#[callsheet::main(allocator = false)]` to keep your own.
///
/// The documentation of `Client` has an example.
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    entry_point::expand(options.into(), parse_macro_input!(item)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a function a test with a local cluster of its own, by default of two workers with one thread each.
///
/// It takes a `Client`, a `&LocalCluster`, or both. An option such as `n_workers = 3` stands for the method
/// `with_n_workers` of `LocalClusterBuilder`.
///
/// ```
/// # use callsheet::prelude::*;
/// #[callsheet::task]
/// fn square(x: u64) -> u64 {
///     x * x
/// }
///
/// #[callsheet::test(n_workers = 1)]
/// fn squares(client: Client) -> callsheet::Result<()> {
///     assert_eq!(client.submit(square, 3).wait()?, 9);
///     Ok(())
/// }
/// # fn main() {}
/// ```
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    test::expand(options.into(), parse_macro_input!(item)).unwrap_or_else(syn::Error::into_compile_error).into()
}

//! Finds the return addresses in a copy of a stack, by the tables that every program has for panics.
//!
//! pprof would unwind inside the signal's handler, and cannot tag a sample with its task.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use known::Unwinder;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod known {
    use callsheet_os::objects::Object;
    use callsheet_os::stacks::{Registers, Snapshot};
    use framehop::{
        CacheNative, ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, UnwindRegsNative, Unwinder as _,
        UnwinderNative,
    };

    const FRAMES_MAX: usize = 128;
    /// Its version, and that the address of `.eh_frame` follows as a distance of four bytes. All linkers write this.
    const INDEX_START: [u8; 2] = [1, 0x1b];

    pub struct Unwinder {
        modules: UnwinderNative<&'static [u8], MayAllocateDuringUnwind>,
        cache: CacheNative<MayAllocateDuringUnwind>,
    }

    fn module_of(object: &Object) -> Option<Module<&'static [u8]>> {
        let (index, segment) = object.unwinding.filter(|(index, _)| index.starts_with(&INDEX_START))?;
        let distance = i32::from_ne_bytes(*index.get(4..)?.first_chunk()?);
        let start = (index.as_ptr().addr() + 4).checked_add_signed(distance as isize)?;
        let tables = segment.get(start.checked_sub(segment.as_ptr().addr())?..)?;
        let in_file = |bytes: &[u8]| {
            let start = (bytes.as_ptr().addr() as u64).wrapping_sub(object.bias);
            Some(start..start + bytes.len() as u64)
        };
        let sections = ExplicitModuleSectionInfo {
            base_svma: object.addresses.start.wrapping_sub(object.bias),
            eh_frame_svma: in_file(tables),
            eh_frame: Some(tables),
            eh_frame_hdr_svma: in_file(index),
            eh_frame_hdr: Some(index),
            ..ExplicitModuleSectionInfo::default()
        };
        Some(Module::new(String::new(), object.addresses.clone(), object.addresses.start, sections))
    }

    impl Unwinder {
        pub fn new(objects: &[Object]) -> Self {
            let mut modules = UnwinderNative::new();
            objects.iter().filter_map(module_of).for_each(|module| modules.add_module(module));
            Self { modules, cache: CacheNative::new() }
        }

        /// An address within each function, innermost first.
        pub fn addresses(&mut self, snapshot: &Snapshot) -> Vec<u64> {
            let Registers { pc, sp, fp, lr } = snapshot.registers;
            let mut read = |address: u64| {
                let rest = address.checked_sub(sp).and_then(|offset| snapshot.stack.get(offset as usize..));
                rest.and_then(<[u8]>::first_chunk).map(|word| u64::from_ne_bytes(*word)).ok_or(())
            };
            let registers = UnwindRegsNative::new(if cfg!(target_arch = "x86_64") { pc } else { lr }, sp, fp);
            let mut frames = self.modules.iter_frames(pc, registers, &mut self.cache, &mut read);
            let frames = std::iter::from_fn(|| frames.next().ok().flatten());
            frames.take(FRAMES_MAX).map(|frame| frame.address_for_lookup()).collect()
        }
    }
}

/// On other processors, Rust's time is known only by task.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) struct Unwinder;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
impl Unwinder {
    pub fn new(_: &[callsheet_os::objects::Object]) -> Self {
        Self
    }

    pub fn addresses(&mut self, _: &callsheet_os::stacks::Snapshot) -> Vec<u64> {
        Vec::new()
    }
}

//! Names addresses by the symbol table of the file that has this code. Any other is named after its library.
//!
//! The table stays on disk, and is searched for each function once, so no worker keeps an index of it in memory.

use std::collections::BTreeMap;
use std::fs::File;

use callsheet_os::objects::Object;
use memmap2::Mmap;
use object::NativeEndian;
use object::elf::{FileHeader64, SHT_SYMTAB};
use object::read::elf::{FileHeader, Sym};

pub(super) struct Symbols {
    objects: Vec<Object>,
    /// The end and the name of each function that has been seen, by its start.
    functions: BTreeMap<u64, (u64, String)>,
}

impl Symbols {
    pub fn new(objects: Vec<Object>) -> Self {
        Self { objects, functions: BTreeMap::new() }
    }

    pub fn names_of(&mut self, addresses: &[u64]) -> Vec<&str> {
        let here = Self::new as *const () as u64;
        if let Some(own) = self.objects.iter().find(|object| object.addresses.contains(&here)) {
            let is_new = |address: &u64| own.addresses.contains(address) && self.function_at(*address).is_none();
            let new: Vec<_> = addresses.iter().copied().filter(is_new).collect();
            match (!new.is_empty()).then(|| search(own, &new)) {
                Some(Some(found)) => self.functions.extend(found),
                // It has been stripped.
                Some(None) => drop(self.functions.insert(own.addresses.start, (own.addresses.end, String::new()))),
                None => {}
            }
            for address in new {
                if self.function_at(address).is_none() {
                    self.functions.insert(address, (address + 1, String::new()));
                }
            }
        }
        let name = |address: &u64| {
            let object = self.objects.iter().find(|object| object.addresses.contains(address));
            self.function_at(*address).or_else(|| object?.path.file_name()?.to_str()).filter(|name| !name.is_empty())
        };
        addresses.iter().filter_map(name).collect()
    }

    fn function_at(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

fn search(object: &Object, addresses: &[u64]) -> Option<Vec<(u64, (u64, String))>> {
    // SAFETY: whoever rewrote the file in place would change this running program too.
    let file = unsafe { Mmap::map(&File::open(&object.path).ok()?) }.ok()?;
    let sections = FileHeader64::<NativeEndian>::parse(&*file).ok()?.sections(NativeEndian, &*file).ok()?;
    let table = sections.symbols(NativeEndian, &*file, SHT_SYMTAB).ok().filter(|table| !table.is_empty())?;
    let mut wanted: Vec<_> = addresses.iter().map(|address| address - object.bias).collect();
    wanted.sort_unstable();
    let functions = table.iter().filter_map(|symbol| {
        let (start, size) = (symbol.st_value(NativeEndian), symbol.st_size(NativeEndian));
        let next = wanted.get(wanted.partition_point(|address| *address < start))?;
        (*next - start < size).then_some(())?;
        let name = std::str::from_utf8(symbol.name(NativeEndian, table.strings()).ok()?).ok()?;
        let start = start + object.bias;
        Some((start, (start + size, format!("{:#}", rustc_demangle::demangle(name)))))
    });
    Some(functions.collect())
}

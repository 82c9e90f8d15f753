//! A file, an object or a pipe that has been named or listed, and the ways to open it.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use callsheet::Result;
use callsheet_storage::{Entry, File, Stamp, fetch_ahead, is_url, shown};

use super::gzip::{GZIP_MAGIC, Inflater};
use crate::disk::{BUFFER_BYTES, cannot};

/// What a stream first asks a store for.
pub(super) const FIRST_REQUEST_BYTES: u64 = 256 << 10;
/// Of many objects that are read in turn, so many are started together.
const OBJECTS_AHEAD: usize = 64;

/// Contents to be read in order.
pub type Stream = Box<dyn BufRead + Send>;

/// Something to read. An object stays the version that was found, however often it is opened.
#[derive(Clone, Debug)]
pub struct Input {
    pub(crate) path: PathBuf,
    stamp: Option<Stamp>,
}

impl From<Entry> for Input {
    fn from(entry: Entry) -> Self {
        Self { path: entry.path, stamp: Some(entry.stamp) }
    }
}

impl Input {
    /// A file, an object, or standard input for `-`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), stamp: None }
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        if self.path == Path::new("-") { "standard input".to_owned() } else { shown(&self.path) }
    }

    /// Whether it can be read twice, unlike a pipe.
    pub fn is_repeatable(&self) -> bool {
        is_url(&self.path) || (self.path != Path::new("-") && self.path.is_file())
    }

    pub(crate) fn file(&self) -> io::Result<File> {
        self.stamp.as_ref().map_or_else(|| File::open(&self.path), |stamp| File::reopen(&self.path, stamp))
    }

    /// Its bytes as they are stored.
    pub fn bytes(&self) -> io::Result<Stream> {
        Ok(match &self.path {
            path if is_url(path) => Box::new(self.file()?.reader(0, FIRST_REQUEST_BYTES)),
            path if path == Path::new("-") => Box::new(BufReader::with_capacity(BUFFER_BYTES, io::stdin())),
            path => Box::new(BufReader::with_capacity(BUFFER_BYTES, std::fs::File::open(path)?)),
        })
    }

    /// Its contents, which are decompressed if they start as gzip does.
    pub fn open(&self) -> Result<Stream> {
        self.bytes().and_then(decompressed).map_err(|error| cannot("read", &self.path, &error))
    }

    /// Opens each in turn, and gives it with its name. A small object then costs no round trip of its own.
    pub fn open_each(inputs: Vec<Self>) -> impl Iterator<Item = Result<(String, Stream)>> + Send {
        let (mut inputs, mut started) = (inputs.into_iter(), Vec::new().into_iter());
        std::iter::from_fn(move || {
            if started.len() == 0 {
                let objects = inputs.as_slice().iter().take(OBJECTS_AHEAD).take_while(|input| input.stamp.is_some());
                let mut files: Vec<File> = objects.map_while(|input| input.file().ok()).collect();
                // A failure comes again when its object is read, and then has a name.
                let _ = fetch_ahead(files.iter_mut().map(|file| (file, Vec::from_iter(Some(0..FIRST_REQUEST_BYTES)))));
                started = files.into_iter();
            }
            let input = inputs.next()?;
            let bytes = started.next().map(|file| Box::new(file.reader(0, FIRST_REQUEST_BYTES)) as Stream);
            let stream = bytes.map_or_else(|| input.bytes(), Ok).and_then(decompressed);
            Some(stream.map(|stream| (input.name(), stream)).map_err(|error| cannot("read", &input.path, &error)))
        })
    }
}

fn decompressed(mut bytes: Stream) -> io::Result<Stream> {
    let mut start = Vec::new();
    bytes.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let whole = Box::new(Cursor::new(start).chain(bytes));
    Ok(if is_gzip { Box::new(Inflater::new(whole, None)) } else { whole })
}

/// Opens a file, an object, or standard input for `-`. If it starts as gzip does, it is decompressed.
pub fn open(path: impl AsRef<Path>) -> Result<Stream> {
    Input::new(path.as_ref()).open()
}

//! Requests to object stores. Each call blocks until it has succeeded, or has been retried for long enough.

mod connect;
mod failures;
mod process;
mod profile;

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use self::failures::{explain, retried};
use self::process::run;
use crate::file::changed;
use crate::url::Url;
use crate::{Bytes, Entry, Stamp};

/// The requests that one call has under way.
const REQUESTS_MAX: usize = 16;
const LISTED_MAX: usize = 1_000_000;
/// More than this is written in parts.
const PART_BYTES: u64 = 8 << 20;
/// S3's limit, for which the parts of a very large object grow.
const PARTS_MAX: u64 = 10_000;
const PARTS_UNDER_WAY: usize = 4;

/// An object or a folder, with the client of its bucket.
struct Place {
    store: Arc<dyn ObjectStore>,
    scheme: String,
    host: String,
    key: Key,
}

impl Place {
    fn of(path: &Path) -> io::Result<Self> {
        let url = Url::parse(path)?;
        let key = if url.is_web() { Key::from_url_path(url.key) } else { Key::parse(url.key) };
        let key = key.map_err(|_| invalid("a name in it is empty, `.` or `..`, or has a control character"))?;
        Ok(Self { store: process::store(&url)?, scheme: url.scheme.to_owned(), host: url.host.to_owned(), key })
    }

    /// For what the web cannot do.
    fn in_store(path: &Path) -> io::Result<Self> {
        if Url::parse(path)?.is_web() {
            return Err(invalid("on the web only single files can be read; use s3://, gs:// or az://"));
        }
        Self::of(path)
    }

    fn to_write(path: &Path) -> io::Result<Self> {
        let place = Self::in_store(path)?;
        if place.key.as_ref().is_empty() || path.to_string_lossy().ends_with('/') {
            return Err(invalid("it is a bucket or a folder; name an object in it"));
        }
        Ok(place)
    }

    fn path(&self, key: &Key) -> PathBuf {
        format!("{}://{}/{key}", self.scheme, self.host).into()
    }

    fn entry(&self, object: &ObjectMeta) -> Entry {
        Entry { path: self.path(&object.location), stamp: stamp(object), modified: object.last_modified.into() }
    }

    async fn ask<T, F: Future<Output = object_store::Result<T>>>(&self, request: impl Fn() -> F) -> io::Result<T> {
        retried(request).await.map_err(|error| explain(&error, &self.scheme))
    }

    async fn read(self, expected: Stamp, range: Range<u64>) -> io::Result<Bytes> {
        // A web server that cannot send a part can still send all.
        let options = GetOptions { range: (range != (0..expected.length)).then(|| range.into()), ..Default::default() };
        let request = || async {
            let reply = self.store.get_opts(&self.key, options.clone()).await?;
            if stamp(&reply.meta) == expected { reply.bytes().await.map(Some) } else { Ok(None) }
        };
        match retried(request).await {
            Err(error) if failures::is_gone(&error) => Err(changed()),
            Err(error) => Err(explain(&error, &self.scheme)),
            Ok(bytes) => bytes.ok_or_else(changed),
        }
    }

    async fn list(self) -> io::Result<Vec<Entry>> {
        let objects = || self.store.list(Some(&self.key)).take(LISTED_MAX + 1).try_collect::<Vec<_>>();
        let objects = self.ask(objects).await?;
        // Consoles make an empty object for each folder.
        let above = objects.iter().flat_map(|object| Path::new(object.location.as_ref()).ancestors().skip(1));
        let folders: HashSet<&Path> = above.chain([Path::new(self.key.as_ref())]).collect();
        let is_file = |object: &&ObjectMeta| object.size > 0 || !folders.contains(Path::new(object.location.as_ref()));
        Ok(objects.iter().filter(is_file).map(|object| self.entry(object)).collect())
    }

    /// The object appears with the last request. After a failure the store is asked to drop the parts.
    async fn write(self, length: u64, read: impl Fn(Range<u64>) -> io::Result<Bytes>) -> io::Result<()> {
        if length <= PART_BYTES {
            let bytes = read(0..length)?;
            return self.ask(|| self.store.put(&self.key, bytes.clone().into())).await.map(drop);
        }
        let step = PART_BYTES.max(length.div_ceil(PARTS_MAX));
        let attempt = || async {
            let mut upload = self.store.put_multipart(&self.key).await?;
            let parts = stream::iter((0..length).step_by(step as usize)).map(|start| {
                let unread = |error: io::Error| object_store::Error::Generic { store: "file", source: error.into() };
                Ok(upload.put_part(read(start..length.min(start + step)).map_err(unread)?.into()))
            });
            let outcome = match parts.try_buffer_unordered(PARTS_UNDER_WAY).try_collect().await {
                Ok(()) => upload.complete().await.map(drop),
                Err(error) => Err(error),
            };
            if outcome.is_err() {
                let _ = upload.abort().await;
            }
            outcome
        };
        self.ask(attempt).await
    }
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}

fn too_many() -> io::Error {
    invalid(format!("it has over {LISTED_MAX} objects, which is the limit; name a folder within it"))
}

fn stamp(object: &ObjectMeta) -> Stamp {
    // Azure quotes an ETag in a reply, but not in a listing.
    let tag = object.e_tag.as_ref().map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_owned());
    Stamp { length: object.size, version: tag.unwrap_or_else(|| object.last_modified.timestamp().to_string()) }
}

/// The present version of an object.
pub fn stat(path: &Path) -> io::Result<Entry> {
    let (place, path) = (Place::of(path)?, path.to_owned());
    if place.key.as_ref().is_empty() || path.to_string_lossy().ends_with('/') {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is a bucket or a folder; name an object in it"));
    }
    run(async move { Ok(Entry { path, ..place.entry(&place.ask(|| place.store.head(&place.key)).await?) }) })
}

/// Ranges of these versions of objects, in order.
pub fn read(requests: &[(&Path, &Stamp, Range<u64>)]) -> io::Result<Vec<Bytes>> {
    let reads = requests.iter().map(|(path, stamp, range)| Ok(Place::of(path)?.read((*stamp).clone(), range.clone())));
    run(stream::iter(reads.collect::<io::Result<Vec<_>>>()?).buffered(REQUESTS_MAX).try_collect())
}

/// The objects and the folders that are directly in a folder.
pub fn children(folder: &Path) -> io::Result<(Vec<Entry>, Vec<PathBuf>)> {
    let place = Place::in_store(folder)?;
    run(async move {
        let found = place.ask(|| place.store.list_with_delimiter(Some(&place.key))).await?;
        let objects = found.objects.iter().filter(|object| object.location != place.key);
        let folders = found.common_prefixes.iter().map(|key| place.path(key));
        Ok((objects.map(|object| place.entry(object)).collect(), folders.collect()))
    })
}

/// The objects in these folders and below them, in any order.
pub fn list(folders: &[PathBuf]) -> io::Result<Vec<Entry>> {
    let lists = folders.iter().map(|folder| Ok(Place::in_store(folder)?.list())).collect::<io::Result<Vec<_>>>()?;
    run(stream::iter(lists).buffer_unordered(REQUESTS_MAX).try_fold(Vec::new(), |mut all, more| async move {
        all.extend(more);
        if all.len() > LISTED_MAX { Err(too_many()) } else { Ok(all) }
    }))
}

/// Starts an upload and drops it, which shows a missing bucket or permission and changes no object.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let place = Place::to_write(path)?;
    run(async move {
        let mut upload = place.ask(|| place.store.put_multipart(&place.key)).await?;
        // To drop one takes a permission of its own, which a writer need not have.
        let _ = upload.abort().await;
        Ok(())
    })
}

/// Replaces an object, whole or not at all.
pub fn write(path: &Path, bytes: Bytes) -> io::Result<()> {
    let length = bytes.len() as u64;
    run(Place::to_write(path)?.write(length, move |range| Ok(bytes.slice(range.start as usize..range.end as usize))))
}

/// The same with the contents of a file.
pub fn upload(path: &Path, file: std::fs::File) -> io::Result<()> {
    let length = file.metadata()?.len();
    run(Place::to_write(path)?.write(length, move |range| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
    }))
}

/// Deletes objects, which need not exist.
pub fn remove(paths: &[PathBuf]) -> io::Result<()> {
    let delete = |place: Place| async move {
        let deleted = place.ask(|| place.store.delete(&place.key)).await;
        deleted.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    };
    let deletions = paths.iter().map(|path| Place::to_write(path).map(delete)).collect::<io::Result<Vec<_>>>()?;
    run(stream::iter(deletions).buffer_unordered(REQUESTS_MAX).try_collect())
}

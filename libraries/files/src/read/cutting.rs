//! Cuts text files into blocks of whole records, exactly and in parallel.
//!
//! Each byte range is scanned as if it began outside quotes. Only if some range ends inside them are the others
//! scanned the other way too. Following the ranges in order then tells which way is right, and every line's number.

use std::ops::{Range, RangeInclusive};

use callsheet::Result;
use memchr::memchr3_iter;
use serde::{Deserialize, Serialize};

use super::site::Site;
use super::source::{Piece, Source};
use super::text::{self, LINE_BYTES_MAX, next_line};
use super::{Place, libsvm};
use crate::{Decode, Encoding, invalid};

/// How far past its end a range first looks for the end of its last line.
const OVERHANG_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Syntax {
    Csv { separator: u8 },
    Libsvm,
    MatrixMarket,
}

/// The part of a file that holds its records.
pub(super) struct Body<'a> {
    pub source: &'a Source,
    pub span: Range<u64>,
    pub first_line: u64,
    pub encoding: Encoding,
    pub syntax: Syntax,
}

/// The blocks of one [`Body`].
#[derive(Default)]
pub(super) struct Cutting {
    pub blocks: Vec<(Piece, Place)>,
    /// The rows of CSV that have nothing but separators.
    pub empty_rows: u64,
    /// Of a LIBSVM file.
    pub indices: Option<RangeInclusive<u64>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    body: Range<u64>,
    encoding: Encoding,
    syntax: Syntax,
    starts_quoted: bool,
    /// Cut before every so many records, of which so many lie in earlier ranges; or else before the first only.
    every: Option<(u64, u64)>,
}

/// A record, with how many lines and records come before it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cut {
    offset: u64,
    lines: u64,
    records: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Scan {
    lines: u64,
    records: u64,
    empty_rows: u64,
    cuts: Vec<Cut>,
    last_record: Option<Cut>,
    ends_quoted: bool,
    indices: Option<RangeInclusive<u64>>,
}

pub(super) fn cut(site: &Site, bodies: &[Body], range_bytes: u64, block_rows: Option<usize>) -> Result<Vec<Cutting>> {
    let (mut jobs, mut files) = (Vec::new(), Vec::new());
    for &Body { source, ref span, encoding, syntax, .. } in bodies {
        let request = Request { body: span.clone(), encoding, syntax, starts_quoted: false, every: None };
        let (first, starts) = (jobs.len(), span.clone().step_by(range_bytes as usize));
        jobs.extend(starts.map(|start| (source.span(start..span.end.min(start + range_bytes)), request.clone())));
        files.push(first..jobs.len());
    }
    let mut scans = site.run(find_records, jobs.clone())?;
    let quoted = |file: &Range<usize>| file.clone().skip_while(|&range| !scans[range].ends_quoted).skip(1);
    let doubtful: Vec<usize> = files.iter().flat_map(quoted).collect();
    let other_way = |&range: &usize| (jobs[range].0.clone(), Request { starts_quoted: true, ..jobs[range].1.clone() });
    for (&range, scan) in doubtful.iter().zip(site.run(find_records, doubtful.iter().map(other_way))?) {
        if scans[range - 1].ends_quoted {
            (scans[range], jobs[range].1.starts_quoted) = (scan, true);
        }
    }
    if let Some(rows) = block_rows {
        for file in &files {
            let mut before = 0;
            for range in file.clone() {
                jobs[range].1.every = Some((rows as u64, before));
                before += scans[range].records;
            }
        }
        scans = site.run(find_records, jobs)?;
    }
    bodies.iter().zip(files).map(|(body, file)| join(body, &scans[file])).collect()
}

fn join(body: &Body, scans: &[Scan]) -> Result<Cutting> {
    let mut end = Cut { offset: body.span.end, lines: body.first_line, records: 0 };
    let (mut cuts, mut last_line) = (Vec::new(), body.first_line);
    for scan in scans {
        let placed = |cut: &Cut| Cut { lines: end.lines + cut.lines, records: end.records + cut.records, ..*cut };
        cuts.extend(scan.cuts.iter().map(placed));
        last_line = scan.last_record.map_or(last_line, |cut| placed(&cut).lines);
        end = Cut { lines: end.lines + scan.lines, records: end.records + scan.records, ..end };
    }
    if scans.last().is_some_and(|scan| scan.ends_quoted) {
        let name = body.source.name();
        return Err(invalid(format!("{name}, line {last_line}: a quote is never closed; close it, or remove it")));
    }
    // In a table of one column the blank lines above the first record may be rows.
    cuts.iter_mut().take(1).for_each(|first| (first.offset, first.lines) = (body.span.start, body.first_line));
    cuts.push(end);
    let block = |[from, to]: &[Cut; 2]| {
        let place = Place { line: from.lines, rows: from.records..to.records };
        (body.source.span(from.offset..to.offset), place)
    };
    let indices = scans.iter().filter_map(|scan| scan.indices.clone()).reduce(libsvm::covering);
    Ok(Cutting {
        blocks: cuts.array_windows().map(block).collect(),
        empty_rows: scans.iter().map(|scan| scan.empty_rows).sum(),
        indices,
    })
}

/// A range has the lines that start after its first byte, up to and including the one that starts at its end.
#[callsheet::task(version = "1")]
fn find_records(piece: &Piece, request: &Request) -> Result<Scan> {
    let (span, unit) = (piece.spans[0].clone(), request.encoding.unit_bytes());
    let own = (span.end - span.start) as usize / unit;
    let (mut reader, mut bytes) = (piece.open()?, Vec::new());
    let (mut from, mut overhang) = (span.start, OVERHANG_BYTES);
    loop {
        let to = request.body.end.min(span.end + overhang);
        reader.read(from..to, &mut bytes)?;
        let text = request.encoding.narrow(&bytes);
        let start = if span.start == request.body.start { Some(0) } else { next_line(&text, 0) };
        let Some(start) = start.filter(|&start| start <= own + 1) else {
            return Ok(Scan { ends_quoted: request.starts_quoted, ..Scan::default() });
        };
        // A CR at the end of what has been read may be half of a CRLF.
        let end = next_line(&text, own).filter(|&end| end < text.len());
        if let Some(end) = end.or((to == request.body.end).then_some(text.len())) {
            return Ok(scan(&text[start..end], span.start + (start * unit) as u64, request));
        }
        if overhang > LINE_BYTES_MAX as u64 {
            return Err(text::too_long(piece.name()));
        }
        (from, overhang) = (to, overhang * 4);
    }
}

fn scan(text: &[u8], origin: u64, request: &Request) -> Scan {
    let (separator, comment) = match request.syntax {
        Syntax::Csv { separator } => (Some(separator), b'\n'),
        Syntax::Libsvm => (None, b'#'),
        Syntax::MatrixMarket => (None, b'%'),
    };
    let start_record = |scan: &mut Scan, at: usize| {
        if let Some(separator) = separator.filter(|separator| *separator != b' ' && text.get(at) == Some(separator)) {
            let other = text[at..].iter().find(|&&byte| byte != separator && byte != b' ');
            scan.empty_rows += u64::from(matches!(other, None | Some(b'\n' | b'\r')));
        }
        let first = text[at..].iter().find(|&&byte| byte != b' ' && byte != b'\t');
        if first.is_none_or(|first| [b'\n', b'\r', comment].contains(first)) {
            return;
        }
        let offset = origin + (at * request.encoding.unit_bytes()) as u64;
        let cut = Cut { offset, lines: scan.lines, records: scan.records };
        if request.every.map_or(scan.records == 0, |(rows, before)| (before + scan.records).is_multiple_of(rows)) {
            scan.cuts.push(cut);
        }
        (scan.last_record, scan.records) = (Some(cut), scan.records + 1);
    };
    let mut scan = Scan { ends_quoted: request.starts_quoted, ..Scan::default() };
    if !scan.ends_quoted {
        start_record(&mut scan, 0);
    }
    let mut after_closing = None;
    for at in memchr3_iter(b'\n', b'\r', b'"', text) {
        match text[at] {
            b'"' if scan.ends_quoted => (scan.ends_quoted, after_closing) = (false, Some(at + 1)),
            b'"' => {
                let opens = |separator| after_closing == Some(at) || starts_cell(&text[..at], separator);
                scan.ends_quoted = separator.is_some_and(opens);
            }
            b'\r' if text.get(at + 1) == Some(&b'\n') => {}
            _ => {
                scan.lines += 1;
                if !scan.ends_quoted {
                    start_record(&mut scan, at + 1);
                }
            }
        }
    }
    if let Syntax::Libsvm = request.syntax {
        scan.indices = libsvm::indices(text);
    }
    scan
}

/// Elsewhere a quote is a letter like any other, as in `5" disk`. [`Cells`](super::csv) follows the same rule.
fn starts_cell(before: &[u8], separator: u8) -> bool {
    let is_separator = |byte: u8| byte == separator || (separator == b' ' && byte == b'\t');
    let last = before.iter().rfind(|&&byte| is_separator(byte) || (byte != b' ' && byte != b'\t'));
    last.is_none_or(|&byte| is_separator(byte) || byte == b'\n' || byte == b'\r')
}

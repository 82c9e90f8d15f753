use std::io::Write;

use super::*;

fn read_with(bytes: impl AsRef<[u8]>, options: &CorpusOptions) -> Result<(Vec<Vec<Entry>>, Corpus)> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes.as_ref())?;
    let mut corpus = Corpus::open(file.path(), options)?;
    Ok((corpus.by_ref().collect::<Result<_>>()?, corpus))
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Vec<Entry>>> {
    read_with(bytes, &CorpusOptions::new()).map(|(documents, _)| documents)
}

const COUNTS: [&str; 5] = [
    "2 0:3 2:1\n0\n1 1:2\n",
    "# unsorted, repeated and zero\n3\t2:1  0:1 0:2.0 \n\n1 1:0\n1 1:2",
    "3\n3\n3\n1 1 3\n1 3 1\n3 2 2\n",
    "%%MatrixMarket matrix coordinate integer general\n% by row\n3 3 3\n1 1 3\n1 3 1\n3 2 2\n",
    "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 1 3.000e+00\n3 2 2.0\n1 3 1\n",
];

#[test]
fn every_format_gives_the_same_documents_however_it_was_saved() {
    for text in COUNTS {
        let utf_16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let others = [text.to_owned(), text.replace('\n', "\r\n"), text.replace('\n', "\r"), format!("\u{feff}{text}")];
        for bytes in others.into_iter().map(String::into_bytes).chain([utf_16]) {
            let (documents, corpus) = read_with(&bytes, &CorpusOptions::new()).unwrap();
            assert_eq!(documents, [vec![(0, 3), (2, 1)], vec![], vec![(1, 2)]], "{text}");
            assert_eq!(corpus.tally(), Tally { documents: 3, tokens: 6, empty_documents: 1, unknown_words: 0 });
            assert_eq!(corpus.words(), 3);
        }
    }
}

#[test]
fn a_bad_line_is_named() {
    for (text, expected) in [
        ("1 0:1\n2 0:1 1:-4\n", "line 2: the count `-4` is negative"),
        ("1 0:1\r\n3 0:1 1:4", "line 2: it promises 3 words and has 2; is it cut short?"),
        ("1 0:1\n2 0:1 1", "line 2: `1` is not `id:count`"),
        ("1 0:1\n1 0:1 1:1\n", "line 2: it promises 1 words and has 2"),
        ("1 0:0.25\n", "line 1: the count `0.25` is not a whole number"),
        ("1 4000000000:1\n", "line 1: the id 4000000000 is past the limit"),
        ("1 0:99999999\n", "line 1: a document has over 16777216 tokens"),
        ("My corpus\n1 0:1\n1 0:1\n", "line 1: the number of words `My` is not a number"),
        ("2\n3\n2\n1 1 1\n2 4 1\n", "line 5: the id 4 is past the vocabulary of 3 words"),
        ("2\n3\n2\n1 0 1\n2 1 1\n", "line 4: the id is 0"),
        ("2\n3\n2\n1 1 1\n3 1 1\n", "line 5: document 3 is not among"),
        ("2\n3\n2\n1 1 1\n", "line 4: the file is cut short, after 1 of its 2 entries"),
        ("2\n3\n1\n1 1 1\n2 1 1\n", "line 5: the header promises 1 entries"),
        ("99999999999\n3\n1\n1 1 1\n", "line 3: 99999999999 documents for 1 entries"),
        ("%%MatrixMarket matrix array real general\n1 1\n1\n", "line 1: a corpus must be a `matrix coordinate`"),
        ("1,2,3\n4,5,6\n", "holds numbers, but not as LDA-C"),
        ("text\nand \0 more", "line 2: it has a zero byte"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
}

#[test]
fn a_vocabulary_bounds_its_own_corpus_and_no_other() {
    let vocabulary = Vocabulary::from_iter(["ant", "bee"]);
    let own = CorpusOptions::new().with_vocabulary(vocabulary.clone());
    assert!(read_with(COUNTS[0], &own).unwrap_err().message().contains("line 1: the id 2 is past the vocabulary"));
    assert!(read_with(COUNTS[2], &own).unwrap_err().message().contains("line 3: the header has 3 words"));
    assert_eq!(read_with(COUNTS[0], &CorpusOptions::like(Some(&vocabulary))).unwrap().0.len(), 3);
    let (documents, corpus) = read_with("Bee, wasp, BEE and ant\n", &own).unwrap();
    assert_eq!((documents, corpus.tally().unknown_words), (vec![vec![(0, 1), (1, 2)]], 2));
}

#[test]
fn text_loses_its_stop_words_and_its_rare_words() {
    let text = "Der Bär und die Biene\n\nDer Bär ist in der Höhle\ndie Biene und der Bär\n";
    let latin: Vec<u8> = text.chars().map(|letter| letter as u8).collect();
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for (bytes, encoding) in [(text.as_bytes(), "utf-8"), (&latin, "windows-1252"), (&wide, "utf-16be")] {
        let (documents, corpus) =
            read_with(bytes, &CorpusOptions::new().with_encoding(encoding.parse().unwrap())).unwrap();
        assert_eq!(corpus.vocabulary().unwrap().words(), ["bär", "biene"]);
        assert_eq!(documents, [vec![(0, 1), (1, 1)], vec![], vec![(0, 1)], vec![(0, 1), (1, 1)]]);
        assert!(corpus.description().contains("stop words (de, en) and 1 rare"), "{corpus:?}");
    }
    let everything = CorpusOptions::new().with_stop_words(StopWords::None).with_min_documents(1);
    assert_eq!(read_with(text, &everything).unwrap().1.words(), 8);
    let streamed = Corpus::from_texts(text.lines().map(|line| Ok(line.to_owned())), &CorpusOptions::new()).unwrap();
    assert_eq!(streamed.collect::<Result<Vec<_>>>(), read(text));
}

#[test]
fn bytes_that_do_not_decode_are_named_with_their_line_where_they_are_used() {
    let error = read(b"b\xc3\xa4r\r\nb\xc3\xa4r\r\nb\xe4r\r\n").unwrap_err();
    assert!(error.message().contains("line 3") && error.message().contains("--encoding windows-1252"), "{error}");
    assert!(
        read(b"\xff\xfea\0\n\0\0\xd8b\0").unwrap_err().message().contains("line 2: it has bytes that are not utf-16le")
    );
    assert_eq!(read(b"# by Ren\xe9\n1 0:2\n").unwrap(), [[(0, 2)]]);
}

#[test]
fn half_of_a_unit_of_utf_16_ends_no_line() {
    let text = "\u{feff}\u{10a}\u{a15}\u{100}\u{d0a} ant\r\nant\r\n";
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(read(text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()).unwrap(), [[(0, 1)], [(0, 1)]]);
    }
}

#[test]
fn stop_words_that_are_no_file_are_told_the_choices() {
    let error = StopWords::named("english").unwrap_err();
    assert!(error.message().contains("such as `en`") && error.message().contains("english"), "{error}");
}

#[test]
fn a_folder_has_a_document_in_each_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("more")).unwrap();
    for (name, text) in [("a.txt", "ant\nbee\nant"), ("more/b.txt", "bee ant"), (".DS_Store", "\0")] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let documents = Corpus::open(folder.path(), &CorpusOptions::new()).unwrap().collect::<Result<Vec<_>>>().unwrap();
    assert_eq!(documents, [[(0, 2), (1, 1)], [(0, 1), (1, 1)]]);
}

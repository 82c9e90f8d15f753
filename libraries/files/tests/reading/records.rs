use std::path::Path;

use callsheet_client::Result;
use callsheet_files::records::{Batch, ElementType, Field, Plan, RecordFile, RecordWriter, convert};
use callsheet_files::{Column, ReadOptions};
use ndarray::Array2;

use crate::support::{assert_refused, fixture};

/// Each sample has its id, 300 copies of it, and a list whose length varies.
fn write_ids(path: &Path, ids: std::ops::Range<u64>) {
    let fields = [("id", ElementType::U64), ("copies", ElementType::F32), ("list", ElementType::U8)];
    let mut writer = RecordWriter::create(path, fields.map(|(name, kind)| Field::new(name, kind))).unwrap();
    for id in ids {
        let (copies, list) = ([id as f32; 300], vec![id as u8; id as usize / 100 % 4]);
        writer.write_sample(&[("list", list[..].into()), ("id", id.into()), ("copies", copies[..].into())]).unwrap();
    }
    writer.finish().unwrap();
}

fn batches(plan: &Plan, trainer: usize, trainers: usize) -> Vec<Batch> {
    plan.feed(trainer, trainers).unwrap().collect::<Result<_>>().unwrap()
}

fn ids(batch: &Batch) -> Vec<u64> {
    let ids = batch.field("id").unwrap().values::<u64>().unwrap();
    assert_eq!(batch.field("copies").unwrap().view::<f32>().unwrap().shape(), [ids.len(), 300]);
    for (row, &id) in ids.iter().enumerate() {
        assert_eq!(batch.field("copies").unwrap().row::<f32>(row).unwrap()[299], id as f32);
        assert_eq!(batch.field("list").unwrap().row::<u8>(row).unwrap(), vec![id as u8; id as usize / 100 % 4]);
    }
    ids.to_vec()
}

#[test]
fn every_sample_comes_once_in_each_epoch_whoever_gets_it() {
    let folder = tempfile::tempdir().unwrap();
    for (name, ids) in [("a", 0..0), ("b", 0..50), ("c", 50..700), ("d", 700..701)] {
        write_ids(&folder.path().join(name), ids);
    }
    let in_order = Plan::new([folder.path()]).with_epochs(2).with_batch_size(64);
    let shuffled = in_order.clone().with_shuffle(5).with_shuffle_bytes(200_000).with_prefetch_bytes(0);
    for (plan, trainers) in [(&in_order, 1), (&in_order, 3), (&shuffled, 1), (&shuffled, 4)] {
        let mut epochs = [Vec::new(), Vec::new()];
        for trainer in 0..trainers {
            let own = batches(plan, trainer, trainers);
            assert_eq!(own.len(), 2 * (701 / trainers).div_ceil(64));
            own.iter().for_each(|batch| epochs[batch.epoch() as usize].extend(ids(batch)));
        }
        assert_eq!(epochs[0] == epochs[1] && epochs[0].is_sorted(), *plan == in_order);
        for mut ids in epochs {
            ids.sort_unstable();
            assert!(ids.into_iter().eq(0..701));
        }
    }
    let first = |plan: &Plan| ids(&batches(plan, 0, 1)[0]);
    assert_eq!(first(&shuffled), first(&shuffled));
    assert_ne!(first(&shuffled), first(&shuffled.clone().with_shuffle(6)));
    assert!(batches(&in_order.with_epochs(u64::MAX), 0, 1_000).is_empty());
}

#[test]
fn a_shared_row_goes_with_each_batch_that_it_covers() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("clicks");
    let fields = [
        Field::new("advert", ElementType::U64),
        Field::new("user", ElementType::U32).with_level(1),
        Field::count("adverts", 1),
        Field::count("users", 2),
    ];
    let mut writer = RecordWriter::create(&path, fields).unwrap();
    let mut write = |counts: &[u32]| {
        let (adverts, users) = (&[7u64, 8, 7, 9, 7][..], &[10u32, 20, 30][..]);
        writer.write_record(&[
            ("advert", adverts.into()),
            ("user", users.into()),
            ("adverts", counts.into()),
            ("users", [2u32, 1][..].into()),
        ])
    };
    assert_refused(write(&[2, 2, 2]), "add up to the 5 rows of level 0; their sum is 6");
    assert_refused(write(&[2, 3]), "`user` has 3 rows, but `adverts` of the same level has 2");
    write(&[2, 2, 1]).unwrap();
    writer.finish().unwrap();

    let plan = Plan::new([&path]).with_batch_size(3);
    let [first, second] = &batches(&plan, 0, 1)[..] else { panic!("there are two batches") };
    let numbers = |batch: &Batch| {
        ["user", "adverts", "users"].map(|name| batch.field(name).unwrap().values::<u32>().unwrap().to_vec())
    };
    assert_eq!(numbers(first), [vec![10, 20], vec![2, 1], vec![2]]);
    assert_eq!(numbers(second), [vec![20, 30], vec![1, 1], vec![1, 1]]);
    assert_eq!(first.parents(1).unwrap(), [0, 0, 1]);
    assert_eq!(first.field("advert").unwrap().distinct::<u64>().unwrap(), (vec![7, 8], vec![0, 1, 0]));

    let mut pairs = Vec::new();
    for batch in (0..2).flat_map(|trainer| batches(&plan.clone().with_shuffle(1), trainer, 2)) {
        let users = batch.parents(1).unwrap().into_iter().map(|row| numbers(&batch)[0][row as usize]);
        pairs.extend(users.zip(batch.field("advert").unwrap().values::<u64>().unwrap().to_vec()));
    }
    pairs.sort_unstable();
    assert_eq!(pairs, [(10, 7), (10, 8), (20, 7), (20, 9), (30, 7)]);
}

#[test]
fn a_refused_sample_leaves_no_trace() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("images");
    let mut writer =
        RecordWriter::create(&path, [Field::new("x", ElementType::F32).with_shape([Some(2), None])]).unwrap();
    let image = Array2::from_shape_fn((3, 2), |(row, column)| (2 * row + column) as f32);
    assert_refused(
        writer.write_sample(&[("x", image.view().into())]),
        "shape [3, 2], but its field has rows of shape [2, *]",
    );
    assert_refused(writer.write_sample(&[("x", 1.0f64.into())]), "`x` is f64, but its field holds f32");
    assert_refused(writer.write_sample(&[("z", 1.0f32.into())]), "no field `z`");
    assert_refused(writer.write_sample(&[]), "sample 0: `x` is missing");
    writer.write_sample(&[("x", image.t().into())]).unwrap();
    writer.finish().unwrap();
    let [batch] = &batches(&Plan::new([&path]), 0, 1)[..] else { panic!("there is one batch") };
    assert_eq!(batch.field("x").unwrap().values::<f32>().unwrap(), [0.0, 2.0, 4.0, 1.0, 3.0, 5.0]);
    assert_eq!(batch.field("x").unwrap().row_shape(0), [2, 3]);
}

#[test]
fn a_cut_or_damaged_file_names_the_place() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ids");
    write_ids(&path, 0..100);
    let mut bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..60_000]).unwrap();
    assert_refused(RecordFile::open(&path), "byte 60000, after 41 whole samples");
    bytes[60_000] ^= 1;
    std::fs::write(&path, &bytes).unwrap();
    let mut fed: Vec<_> = Plan::new([&path]).with_batch_size(10).feed(0, 1).unwrap().collect();
    assert_refused(fed.pop().unwrap(), "which hold samples 41 to 81 (the checksum differs)");
    assert_eq!(fed.len(), 4);

    let whole = std::fs::read(fixture("version-1.records")).unwrap();
    for place in 0..whole.len() {
        let mut changed = whole.clone();
        changed[place] ^= 0x80;
        for bytes in [&changed[..], &whole[..place]] {
            std::fs::write(&path, bytes).unwrap();
            assert!(RecordFile::open(&path).and_then(|file| file.verify()).is_err(), "at {place}");
        }
    }
}

#[test]
fn a_converted_table_is_a_file_of_version_1() {
    let folder = tempfile::tempdir().unwrap();
    let (table, made) = (folder.path().join("table"), folder.path().join("made"));
    std::fs::write(&table, "10 1:0.5 3:2\n9\n10 2:4\n").unwrap();
    let options = ReadOptions::new().with_label(Column::Last);
    convert(&table, &options, &made, ElementType::F32).unwrap();
    assert_refused(convert(&table, &options, &table, ElementType::F32), "is one of the files that are read");
    for path in [made, fixture("version-1.records")] {
        let [batch] = &batches(&Plan::new([path]), 0, 1)[..] else { panic!("there is one batch") };
        assert_eq!(batch.field("values").unwrap().values::<f32>().unwrap(), [0.5, 2.0, 4.0]);
        assert_eq!(batch.field("indices").unwrap().values::<u32>().unwrap(), [0, 2, 1]);
        assert_eq!(batch.field("indices").unwrap().offsets().unwrap(), [0, 2, 2, 3]);
        assert_eq!(batch.field("label").unwrap().values::<u32>().unwrap(), [1, 0, 1]);
        assert_eq!(batch.fields()[2].names, ["9", "10"]);
    }
}

#[test]
fn converting_rounds_no_whole_number() {
    let folder = tempfile::tempdir().unwrap();
    let converted = |text: &str, element_type| {
        std::fs::write(folder.path().join("table"), text).unwrap();
        convert(folder.path().join("table"), &ReadOptions::new(), folder.path().join("made"), element_type)
    };
    assert_refused(converted("x,id\n1,16777217\n", ElementType::F32), "column `id`: f32 would round 16777217");
    assert_refused(converted("1 1:2 5:-16777217\n", ElementType::F32), "column `5`: f32 would round -16777217");
    for text in [
        "id,x\n18014398509481985,1\n",
        "x;id\n1,5;\"18.014.398.509.481.985\"\n",
        "1 2:18014398509481985\n",
        "%%MatrixMarket matrix array integer general\n1 1\n18014398509481985\n",
    ] {
        assert_refused(converted(text, ElementType::F64), "18014398509481985 has more digits than f64 keeps");
    }
    converted("a,b,c\n16777216,0.1,6.02e23\n", ElementType::F32).unwrap();
    converted("a,b,c\n18014398509481984,16777217,1.23e17\n", ElementType::F64).unwrap();
}

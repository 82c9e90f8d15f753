//! Both topic trainers on real clusters, and their commands.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use callsheet::files::Save;
use callsheet::prelude::*;
use callsheet::topics::{Corpus, CorpusOptions, Lda, Matching, Method, Progress, TopicModel, Vocabulary, Weights};
use callsheet::{Error, ErrorKind};
use callsheet_topics::Planted;
use rustix::process::Signal;

use crate::program::{Process, Site};
use crate::support::{Cluster, assert_fails, assert_says, builder, signal, until};

const TOPICS: usize = 6;
const WORDS: usize = 300;
const METHODS: [Method; 2] = [Method::Streaming, Method::Langevin];

fn planted() -> Planted {
    Planted::new(TOPICS, WORDS, 1)
}

fn corpus(numbers: Range<u64>) -> Corpus {
    let documents = numbers.map(|number| Ok(planted().document(number, 40)));
    Corpus::from_counts(documents, Some(WORDS), &CorpusOptions::new()).unwrap()
}

fn lda(method: Method) -> Lda {
    Lda::new(TOPICS).with_alpha(0.1).with_eta(0.01).with_method(method).with_batch_size(128)
}

/// Every word has just the tokens that it has in those documents, so none was lost or merged twice.
#[track_caller]
fn assert_counts(model: &TopicModel, numbers: Range<u64>) {
    let mut expected = [0.0; WORDS];
    corpus(numbers).flat_map(Result::unwrap).for_each(|(word, count)| expected[word as usize] += f64::from(count));
    let sizes = Array1::from_iter(model.topic_tokens().iter().map(|tokens| tokens + model.eta() * WORDS as f64));
    for (found, expected) in sizes.dot(&model.topic_words().unwrap()).iter().zip(expected) {
        let found = found - model.eta() * TOPICS as f64;
        assert!((found - expected).abs() < 0.05 + 1e-5 * expected, "{found} tokens for {expected}");
    }
}

#[track_caller]
fn assert_recovered(model: &TopicModel) {
    let overlap = planted().worst_overlap(model).unwrap();
    assert!(overlap > 0.85, "a planted topic overlaps its best match by only {overlap}");
}

#[test]
fn planted_topics_are_recovered_with_every_token_once() {
    let cluster = Cluster::of(2);
    let streaming = || lda(Method::Streaming);
    for lda in [
        streaming(),
        streaming().with_passes(3),
        streaming().with_synchronous(true).with_passes(2),
        lda(Method::Langevin).with_passes(8),
        lda(Method::Langevin).with_passes(8).with_matching(Matching::Optimal),
    ] {
        // One ends on a batch's boundary in the midst of a round, and the other with a short batch.
        for documents in [2048, 2100] {
            let model = lda.fit(&cluster, &mut corpus(0..documents)).unwrap().model;
            assert_counts(&model, 0..documents);
            assert_recovered(&model);
        }
    }
    cluster.assert_empties();
}

#[test]
fn a_seed_fixes_a_synchronous_or_langevin_run() {
    let cluster = Cluster::of(2);
    for lda in [lda(Method::Streaming).with_synchronous(true), lda(Method::Langevin).with_passes(3)] {
        let fit = |seed| lda.clone().with_seed(seed).fit(&cluster, &mut corpus(0..1000)).unwrap().model;
        assert_eq!(fit(1), fit(1));
        assert_ne!(fit(1), fit(2));
    }
}

#[test]
fn tiny_priors_and_odd_shapes_give_numbers() {
    let cluster = Cluster::of(2);
    let geometric = lda(Method::Streaming).with_weights(Weights::Geometric).with_passes(2);
    for lda in [lda(Method::Streaming).with_passes(2), geometric, lda(Method::Langevin).with_passes(3)] {
        for prior in [1e-300, 1e-6, 1e6] {
            let lda = lda.clone().with_alpha(prior).with_eta(prior).with_test(&mut corpus(900..950)).unwrap();
            let fitted = lda.fit(&cluster, &mut corpus(0..600)).unwrap();
            assert!(fitted.perplexity.unwrap().is_finite(), "{prior}: {:?}", fitted.perplexity);
            let mixtures = fitted.model.predict(&mut corpus(900..950)).unwrap();
            assert!(mixtures.sum_axis(Axis(1)).iter().all(|sum| (sum - 1.0).abs() < 1e-9));
        }
    }
    for (method, topics) in METHODS.into_iter().flat_map(|method| [(method, 1), (method, 300)]) {
        let mut one = corpus(0..1);
        let model = Lda::new(topics).with_method(method).fit(&cluster, &mut one).unwrap().model;
        assert!((model.topic_tokens().iter().sum::<f64>() - one.tally().tokens as f64).abs() < 0.01);
    }
}

#[test]
fn counts_are_fitted_in_the_words_of_another_model() {
    let cluster = Cluster::of(1);
    let options = CorpusOptions::like(Some(&Vocabulary::from_iter(["ant", "bee", "cat"])));
    for (method, last) in METHODS.into_iter().flat_map(|method| [(method, (1, 0)), (method, (7, 2))]) {
        let mut corpus = Corpus::from_counts([Ok(vec![(0, 3), (1, 2), last])], None, &options).unwrap();
        let model = Lda::new(2).with_method(method).fit(&cluster, &mut corpus).unwrap().model;
        assert_eq!((model.words(), corpus.tally().tokens, corpus.tally().unknown_words), (3, 5, u64::from(last.1)));
    }
}

#[test]
fn a_killed_worker_changes_no_total() {
    for (method, victim) in METHODS.into_iter().zip(["worker-1", "worker-0"]) {
        let cluster = Cluster::of(3);
        let mut victim = Some(cluster.worker(victim).pid);
        let kill = |progress: &Progress| {
            if let Some(pid) = victim.take_if(|_| progress.documents > 1500) {
                signal(pid, Signal::KILL);
            }
            Ok(())
        };
        let fitted = lda(method).with_passes(6).fit_with(&cluster, &mut corpus(0..3000), kill).unwrap();
        assert_eq!(cluster.now().workers.len(), 2);
        assert_counts(&fitted.model, 0..3000);
        assert_recovered(&fitted.model);
        assert_eq!(fitted.notes.concat().contains("2 of 3 chains went on"), method == Method::Langevin);
    }
}

#[test]
fn a_run_that_loses_its_only_worker_goes_on_with_the_next() {
    let (site, plain) = (Site::new(), lda(Method::Langevin).with_passes(6));
    let keeping = plain.clone().with_checkpoint(site.path("kept")).with_checkpoint_every(500);
    for (lda, note) in [(plain, "started afresh"), (keeping, "went on from its checkpoint")] {
        let cluster = Cluster::from(builder().with_n_workers(1).with_restart_workers(true));
        let (mut victim, mut counted) = (Some(cluster.worker("worker-0").pid), Vec::new());
        let kill = |progress: &Progress| {
            counted.push(progress.documents);
            if let Some(pid) = victim.take_if(|_| progress.documents > 1500) {
                signal(pid, Signal::KILL);
            }
            Ok(())
        };
        let fitted = lda.fit_with(&cluster, &mut corpus(0..3000), kill).unwrap();
        assert_counts(&fitted.model, 0..3000);
        assert_recovered(&fitted.model);
        assert_says(fitted.notes.concat(), &[note]);
        assert_eq!(counted.is_sorted(), note != "started afresh");
    }
}

fn stop_at(documents: u64) -> impl FnMut(&Progress) -> callsheet::Result<()> {
    move |progress| if progress.documents < documents { Ok(()) } else { Err(Error::other("stop")) }
}

#[test]
fn stopped_chains_resume_on_other_workers_with_the_same_topics() {
    let (cluster, site) = (Cluster::of(2), Site::new());
    let lda = lda(Method::Langevin).with_test(&mut corpus(5000..5200)).unwrap();
    let whole = lda.clone().with_passes(8).fit(&cluster, &mut corpus(0..2048)).unwrap();
    let lda = lda.with_checkpoint(site.path("kept")).with_checkpoint_every(500);
    let stopped = lda.clone().with_passes(8).fit_with(&cluster, &mut corpus(0..2048), stop_at(8000));
    assert_fails(stopped, ErrorKind::Failed, &["stop"]);
    let halfway = TopicModel::load(site.path("kept")).unwrap();
    assert_counts(&halfway, 0..2048);
    assert_recovered(&halfway);

    // Another seed would number the topics differently, if the chains did not start from the checkpoint.
    let (cluster, resuming) = (Cluster::of(3), lda.with_resume(true).with_seed(9));
    assert_fails(resuming.fit(&cluster, &mut corpus(1..2049)), ErrorKind::Invalid, &["not the checkpoint's corpus"]);
    let streaming = resuming.clone().with_method(Method::Streaming).fit(&cluster, &mut corpus(0..2048));
    assert_fails(streaming, ErrorKind::Invalid, &["cannot resume", "langevin method"]);
    let resumed = resuming.clone().with_curve(true).fit(&cluster, &mut corpus(0..2048)).unwrap();
    assert_says(resumed.notes.concat(), &["resumed after 4.0 of 8 passes", "chains: 3"]);
    assert!(resumed.curve[0].documents > 4 * 2048);
    assert_counts(&resumed.model, 0..2048);
    assert_eq!(resumed.model.match_topics(&halfway, Matching::Optimal).unwrap(), Vec::from_iter(0..TOPICS));
    let ratio = resumed.perplexity.unwrap() / whole.perplexity.unwrap();
    assert!((ratio - 1.0).abs() < 0.02, "{ratio}");

    assert_eq!(TopicModel::load(site.path("kept")).unwrap(), resumed.model);
    assert_eq!(resuming.fit(&cluster, &mut corpus(0..2048)).unwrap().model, resumed.model);
    let longer = resuming.with_passes(10).fit(&cluster, &mut corpus(0..2048)).unwrap();
    assert_eq!(longer.curve.last().unwrap().documents, 10 * 2048);
}

#[test]
fn a_command_that_is_killed_with_its_worker_resumes() {
    let site = Site::new();
    let line = |entries: Vec<(u32, u32)>| {
        entries.iter().fold(entries.len().to_string(), |line, (word, count)| format!("{line} {word}:{count}")) + "\n"
    };
    std::fs::write(site.path("posts"), corpus(0..2048).map(|entries| line(entries.unwrap())).collect::<String>())
        .unwrap();
    let flags = "fit lda posts --topics 6 --alpha 0.1 --eta 0.01 --method langevin --out model --checkpoint-every 8000";
    let flags = |more: &[&'static str]| flags.split(' ').chain(more.iter().copied()).collect::<Vec<_>>();
    let scheduler = site.scheduler();
    let worker = site.run(&["worker", "--nthreads=1"]);
    // It cannot end before it is killed.
    let fit = site.run(&flags(&["--passes", "1000000"]));
    until("a checkpoint is written", || site.path("model.checkpoint").exists());
    [&fit, &worker, &scheduler].map(Process::pid).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    drop((fit, worker, scheduler));
    assert!(!site.path("model").exists());
    assert_eq!(site.run(&["predict", "model.checkpoint", "posts"]).succeeds().lines().count(), 2049);
    let killed = TopicModel::load(site.path("model.checkpoint")).unwrap();

    let _cluster = (site.scheduler(), site.run(&["worker", "--nthreads=1"]));
    let (_, notes) = site.run(&flags(&["--passes", "100", "--resume", "--seed", "9"])).exits_with(0);
    assert_says(notes, &["resumed after", "of 100 passes"]);
    let model = TopicModel::load(site.path("model")).unwrap();
    assert_counts(&model, 0..2048);
    assert_recovered(&model);
    assert_eq!(model.match_topics(&killed, Matching::Optimal).unwrap(), Vec::from_iter(0..TOPICS));
}

#[test]
fn a_model_takes_new_documents_without_the_old() {
    let (cluster, site) = (Cluster::of(2), Site::new());
    for (method, passes) in [(Method::Streaming, 1), (Method::Langevin, 2)] {
        let first = lda(method).with_passes(8).with_checkpoint(site.path("kept"));
        let old = first.fit(&cluster, &mut corpus(0..1000)).unwrap().model;
        assert_eq!(TopicModel::load(site.path("kept")).unwrap(), old);
        let update = Lda::new(TOPICS).with_update(old.clone()).with_passes(passes).with_batch_size(128);
        let update = update.with_checkpoint(site.path("kept")).with_checkpoint_every(300);
        let resuming = update.clone().with_resume(true);
        assert_fails(resuming.fit(&cluster, &mut corpus(0..1000)), ErrorKind::Invalid, &["cannot resume"]);
        assert_fails(update.fit_with(&cluster, &mut corpus(1000..3000), stop_at(1200)), ErrorKind::Failed, &["stop"]);
        let plain = lda(Method::Streaming).with_checkpoint(site.path("kept")).with_resume(true);
        assert_fails(plain.fit(&cluster, &mut corpus(1000..3000)), ErrorKind::Invalid, &["updated a model"]);
        for lda in [resuming, update] {
            let new = lda.fit(&cluster, &mut corpus(1000..3000)).unwrap().model;
            assert_counts(&new, 0..3000);
            assert_recovered(&new);
            assert_eq!((new.alpha(), new.eta()), (0.1, 0.01));
            assert_eq!(new.match_topics(&old, Matching::Optimal).unwrap(), Vec::from_iter(0..TOPICS));
        }
    }
}

#[test]
fn an_update_keeps_the_meaning_of_each_id() {
    let cluster = Cluster::of(1);
    let ids = |last| Corpus::from_counts([Ok(vec![(0, 3), (last, 2)])], None, &CorpusOptions::new()).unwrap();
    let text = |words: &str| {
        let options = CorpusOptions::new().with_vocabulary(words.split(' ').collect());
        Corpus::from_texts([Ok("ant bee cat".into())], &options).unwrap()
    };
    let [unnamed, named] = [ids(4), text("ant bee")].map(|mut old| Lda::new(2).fit(&cluster, &mut old).unwrap().model);
    let update = |model: &TopicModel, mut new| Lda::new(2).with_update(model.clone()).fit(&cluster, &mut new);
    for (old, new, words, tokens) in [
        (&unnamed, ids(1), 5, 10.0),
        (&unnamed, ids(8), 9, 10.0),
        (&named, ids(8), 2, 5.0),
        (&named, text("ant bee cat"), 3, 5.0),
    ] {
        let model = update(old, new).unwrap().model;
        assert_eq!((model.words(), model.topic_tokens().iter().sum::<f64>().round()), (words, tokens));
        assert_eq!(model.vocabulary().is_some(), old.vocabulary().is_some());
    }
    assert_fails(update(&named, text("bee ant")), ErrorKind::Invalid, &["does not start with the model's words"]);
    assert_fails(update(&unnamed, text("ant bee")), ErrorKind::Invalid, &["knows only ids"]);
    for (lda, problem) in
        [(Lda::new(3), "has 2 topics"), (Lda::new(2).with_method(Method::Langevin), "`update` is for")]
    {
        assert_fails(lda.with_update(named.clone()).fit(&cluster, &mut ids(1)), ErrorKind::Invalid, &[problem]);
    }
}

#[test]
fn a_stopped_stream_resumes_from_its_checkpoint() {
    let (cluster, site) = (Cluster::of(2), Site::new());
    for (passes, stop) in [(1, 1200), (3, 1200), (3, 3300)] {
        let lda =
            lda(Method::Streaming).with_passes(passes).with_checkpoint(site.path("kept")).with_checkpoint_every(500);
        assert_fails(lda.fit_with(&cluster, &mut corpus(0..2000), stop_at(stop)), ErrorKind::Failed, &["stop"]);
        let resuming = lda.with_resume(true).with_batch_size(100);
        for other in [1..2000, 0..300] {
            assert_fails(resuming.fit(&cluster, &mut corpus(other)), ErrorKind::Invalid, &["does not start with"]);
        }
        let other_eta = resuming.clone().with_eta(0.5).fit(&cluster, &mut corpus(0..2000));
        assert_fails(other_eta, ErrorKind::Invalid, &["cannot resume", "eta 0.01"]);
        // The second time, the stream has grown since the last checkpoint.
        for documents in [2000, 2150] {
            let fitted = resuming.fit(&cluster, &mut corpus(0..documents)).unwrap();
            assert_says(fitted.notes.concat(), &["resumed after"]);
            assert_eq!(fitted.curve.last().unwrap().documents, documents * u64::from(passes));
            assert_counts(&fitted.model, 0..documents);
        }
    }
}

#[test]
fn a_model_too_large_for_memory_is_paged_or_refused() {
    let cluster = Cluster::from(builder().with_n_workers(2).with_memory_limit(200_000_000));
    let wide = |words| Corpus::from_counts(corpus(0..1000), Some(words), &CorpusOptions::new()).unwrap();
    // The unused words must not outweigh the corpus.
    let fitted = lda(Method::Langevin).with_eta(1e-5).with_passes(4).fit(&cluster, &mut wide(1_000_000)).unwrap();
    assert_says(fitted.notes.concat(), &["chains: 2", "paged from disk"]);
    let best = |words: &Vec<(String, f64)>| words[0].0.parse::<usize>().unwrap() % TOPICS;
    assert_eq!(fitted.model.top_words(1).iter().map(best).collect::<std::collections::BTreeSet<_>>().len(), TOPICS);
    assert_fails(Lda::new(1000).fit(&cluster, &mut wide(100_000)), ErrorKind::Invalid, &["can spare", "langevin"]);
    let hopeless = lda(Method::Langevin).fit(&cluster, &mut wide(30_000_000));
    assert_fails(hopeless, ErrorKind::Invalid, &["even when paged", "200.0 MB"]);
}

#[test]
fn the_dashboard_gets_the_curve_the_topics_and_the_rounds() {
    let cluster = Cluster::of(2);
    let lda =
        lda(Method::Langevin).with_passes(8).with_compare_merges(true).with_test(&mut corpus(5000..5100)).unwrap();
    let fitted = lda.fit(&cluster, &mut corpus(0..1024)).unwrap();
    let seen = cluster.board().read().wait().unwrap();
    let points = &seen.curve("Topic model perplexity").unwrap().line("langevin, held out").unwrap().points;
    assert_eq!(points.last(), Some(&(fitted.seconds, fitted.perplexity.unwrap())));
    assert_eq!([points.len(), seen.rounds.len(), seen.table("Topics").unwrap().rows.len()], [4, 4, TOPICS]);
    for point in &fitted.curve {
        let merges = point.merges.unwrap();
        assert_eq!((merges.renumbered, merges.matched), (0, merges.plain));
        assert!((merges.plain / point.perplexity.unwrap() - 1.0).abs() < 0.03, "{point:?}");
    }
}

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("libraries/topics/tests/fixtures").join(name)
}

/// What the stored model and checkpoint were made from.
const POSTS: &str =
    "The bee and the hive\nhive, honey, bee\n\nRain and wind\nwind, rain, storm\nhoney bee\nstorm wind\n";

#[test]
fn every_stored_format_still_opens() {
    let (cluster, site) = (Cluster::of(1), Site::new());
    let model = TopicModel::load(stored("version-1.model")).unwrap();
    let mut best: Vec<String> = model.top_words(1).concat().into_iter().map(|(word, _)| word).collect();
    best.sort();
    assert_eq!(best, ["bee", "wind"]);
    let resume = |name, method| {
        std::fs::copy(stored(name), site.path("kept")).unwrap();
        let mut posts = Corpus::from_texts(POSTS.lines().map(|line| Ok(line.into())), &CorpusOptions::new()).unwrap();
        let lda = Lda::new(2).with_method(method).with_checkpoint(site.path("kept")).with_resume(true);
        lda.fit(&cluster, &mut posts).unwrap().model
    };
    assert_eq!(resume("version-1.model.checkpoint", Method::Streaming), model);
    let unnamed = TopicModel::load(stored("version-1.model.checkpoint")).unwrap();
    assert_eq!((unnamed.topic_words().unwrap(), unnamed.vocabulary()), (model.topic_words().unwrap(), None));
    for (name, method) in ["version-2-streaming.checkpoint", "version-2-langevin.checkpoint"].into_iter().zip(METHODS) {
        let opened = TopicModel::load(stored(name)).unwrap();
        assert_eq!(opened.vocabulary(), model.vocabulary());
        assert!(opened.topic_tokens().iter().all(|tokens| (tokens - 7.0).abs() < 0.5), "{name}");
        assert_eq!(resume(name, method), opened);
    }
}

#[test]
fn the_commands_fit_standard_input_and_predict() {
    let site = Site::new();
    std::fs::write(site.path("posts"), POSTS).unwrap();
    let flags = "fit lda - --topics 2 --test posts --out model --out-topics topics.npy --log log --json";
    let mut command = site.callsheet(&flags.split(' ').collect::<Vec<_>>());
    let done = command.stdin(std::fs::File::open(site.path("posts")).unwrap()).output().unwrap();
    assert_says(String::from_utf8_lossy(&done.stderr), &["6 words kept", "1 of 7 documents have no known word"]);
    let fit: serde_json::Value = serde_json::from_slice(&done.stdout).unwrap();
    assert_eq!([&fit["documents"], &fit["tokens"], &fit["unknown_words"]], [6, 14, 4]);
    let log = std::fs::read_to_string(site.path("log")).unwrap();
    assert_says(log, &["seconds,perplexity,documents\n", &format!(",{:.3},7\n", fit["perplexity"].as_f64().unwrap())]);
    assert_eq!(site.path("topics.npy").metadata().unwrap().len(), 128 + 2 * 6 * 8);
    assert!(site.path("model.checkpoint").exists());

    let predicted = site.run(&["predict", "model", "posts", "--json"]).json();
    let bees = usize::from(fit["top_words"][1][0] == "bee");
    let share = |row: usize| predicted["predictions"][row][bees].as_f64().unwrap();
    assert!(share(1) > 0.8 && share(2) == 0.5 && share(4) < 0.2, "{predicted}");
    assert_eq!(site.run(&["predict", "model", "posts"]).succeeds().lines().count(), 8);

    std::fs::write(site.path("more"), "honey and zebra\n").unwrap();
    let update = |flags: &[&str]| site.run(&[&["fit", "lda", "more", "--update"], flags].concat());
    let updated = update(&["model", "--out", "model", "--json"]).json();
    assert_eq!([&updated["topics"], &updated["tokens"], &updated["unknown_words"]], [2, 1, 2]);
    let tokens = TopicModel::load(site.path("model")).unwrap().topic_tokens().to_vec();
    assert_eq!([tokens[bees].round(), tokens[1 - bees].round()], [8.0, 7.0]);
    update(&["model.checkpoint", "--out", "model"]).fails(&["is an input"]);
    update(&["posts", "--out", "model"]).fails(&["posts", "not a model"]);

    std::fs::write(site.path("bad"), "1 0:1\n1 0:-1\n").unwrap();
    site.run(&["fit", "lda", "bad", "--topics", "2"]).fails(&["bad, line 2", "`-1` is negative"]);
    site.run(&["fit", "lda", "posts", "--topics", "2", "--log", "posts"]).fails(&["is an input"]);
    site.run(&["fit", "lda", "posts", "--topics", "2", "--eta", "-1"]).fails(&["eta must be above 0"]);
}

/// The bounds are gensim's perplexity after 20 passes, and tomotopy's after 100 sweeps, on the same split.
#[test]
fn kos_is_learned_as_well_as_by_the_peers() {
    let Some(data) = std::env::var_os("CALLSHEET_DATA") else {
        let _ = writeln!(std::io::stderr(), "skipped: CALLSHEET_DATA does not name the reference data");
        return;
    };
    let whole = Corpus::open(Path::new(&data).join("corpus/docword.kos.txt.gz"), &CorpusOptions::new()).unwrap();
    let documents: Vec<_> = whole.collect();
    let part = |is_test: bool| {
        let chosen = documents.clone().into_iter().enumerate().filter(move |(index, _)| (index % 10 == 9) == is_test);
        Corpus::from_counts(chosen.map(|(_, document)| document), Some(6906), &CorpusOptions::new()).unwrap()
    };
    let (cluster, lda) = (Cluster::of(2), Lda::new(50).with_alpha(0.1).with_eta(0.01));
    let langevin = lda.clone().with_method(Method::Langevin).with_passes(15);
    for (lda, bound) in [(lda.with_batch_size(256), 1793.0), (langevin, 1662.0)] {
        let perplexity = lda.fit(&cluster, &mut part(false)).unwrap().model.perplexity(&mut part(true)).unwrap();
        assert!((1400.0..bound).contains(&perplexity), "{perplexity}");
    }
}

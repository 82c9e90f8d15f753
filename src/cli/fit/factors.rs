//! `callsheet fit factors`.

use super::training::{TrainingFlags, set_summary};
use super::{Common, set_test_rows};
use crate::Result;
use crate::cli::figures::Figures;
use crate::cli::job::{Job, invalid, note};
use crate::cli::predict;
use crate::files::{Column, Envelope, ReadOptions};
use crate::learn::{Model, Save};
use crate::trainers::{Factors, FactorsModel};

pub const TAG: &str = "factors/2";

#[derive(clap::Args)]
#[command(
    after_help = "--columns USER,ITEM names the columns of ids, which may be text. Otherwise they are those with \
                        names such as user and item, or else the first two."
)]
pub struct Options {
    /// The column of ratings [default: rating, stars or score, or else the first that is left]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// The most factors; those that the ratings do not support shrink to zero
    #[arg(long, value_name = "K", default_value = "16")]
    rank: usize,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    common: Common,
}

/// Reads the user and the item as labels, and nothing as values. A third of `--columns` is returned.
fn pair_options(job: &Job, usual: [Column; 2]) -> Result<(ReadOptions, Option<Column>)> {
    let mut options = job.reading.options();
    let mut named = options.columns.replace(Vec::new()).unwrap_or(usual.into());
    if !(2..=3).contains(&named.len()) {
        return Err(invalid("--columns takes the user's column, the item's and, if you like, the rating's"));
    }
    let third = named.split_off(2).pop();
    options.labels = named;
    Ok((options, third))
}

pub fn run(options: &Options) -> Result<()> {
    let Options { target, rank, training, common } = options;
    let (reading, third) = pair_options(&common.job, [Factors::USER, Factors::ITEM])?;
    let target = target.as_ref().map(Column::from).or(third).unwrap_or(Factors::RATING);
    let tables = common.open(&reading.with_target(target))?;
    let schema = tables.train.schema();
    note(format!(
        "users are in `{}`, items in `{}` and ratings in `{}`; --columns USER,ITEM and --target choose others",
        schema.labels[0], schema.labels[1], schema.targets[0]
    ));
    let model = Factors::new().with_rank(*rank).with_training(training.training()).fit(&tables.train)?;
    common.save(&model)?;

    let mut figures = Figures::default();
    figures.set("columns", [model.users().column(), model.items().column()]);
    figures.set("target", model.target());
    figures.set("users", model.users().ids().len());
    figures.set("items", model.items().ids().len());
    figures.set("rank", *rank);
    figures.set("mean", model.mean());
    set_summary(&mut figures, model.summary());
    if let Some(test) = &tables.test {
        let errors = model.errors(test)?[0];
        set_test_rows(&mut figures, errors.rows, errors.dropped_rows);
        if let Some(text) = callsheet_trainers::unseen_ids(model.unseen(test)?) {
            note(text);
        }
        figures.set("rmse", errors.rmse);
    }
    figures.print(common.job.json)
}

pub fn predict(envelope: &Envelope, options: &predict::Options) -> Result<()> {
    let model = FactorsModel::from_envelope(envelope)?;
    let (reading, _) = pair_options(&options.job, [model.users(), model.items()].map(|side| side.column().into()))?;
    let table = options.job.open(&reading.with_dialect(model.dialect()).with_keep_empty_rows(true))?;
    if let Some(text) = callsheet_trainers::unseen_ids(model.unseen(&table)?) {
        note(text);
    }
    options.write(&model.predict(&table)?)
}

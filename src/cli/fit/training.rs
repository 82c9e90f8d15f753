//! The flags and figures of the models that are trained by gradient steps.

use serde_json::Value;

use crate::cli::figures::Figures;
use crate::cli::job::note;
use crate::tables::Consistency;
use crate::trainers::{Classifier, Summary, Training};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct TrainingFlags {
    /// The passes over the rows [default: by the size of the table]
    #[arg(long, value_name = "N", help_heading = "Training")]
    epochs: Option<u64>,
    /// The most rows in one step of one trainer [default: by the size of the table]
    #[arg(long, value_name = "N", help_heading = "Training")]
    batch_size: Option<u64>,
    /// Adam's rate at the start; it falls evenly to zero [default: by the model]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true, help_heading = "Training")]
    learning_rate: Option<f64>,
    /// How many tasks train at once [default: the cluster's threads, or fewer for a small table]
    #[arg(long, value_name = "N", help_heading = "Training")]
    trainers: Option<usize>,
    /// asynchronous, bounded:STEPS, synchronous or averaged [default: by the model]
    #[arg(long, value_name = "MODE", help_heading = "Training")]
    consistency: Option<Consistency>,
    /// Keep no backup of the parameters: steps are faster, and a worker's death ends the run
    #[arg(long, help_heading = "Training")]
    no_durable: bool,
    /// The seed of the first parameters and of the order of the rows
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Training")]
    seed: u64,
}

impl TrainingFlags {
    pub fn training(&self) -> Training {
        let mut training = Training::new().with_seed(self.seed).with_durable(!self.no_durable);
        training = self.epochs.into_iter().fold(training, Training::with_epochs);
        training = self.batch_size.into_iter().fold(training, Training::with_batch_size);
        training = self.learning_rate.into_iter().fold(training, Training::with_learning_rate);
        training = self.trainers.into_iter().fold(training, Training::with_trainers);
        self.consistency.into_iter().fold(training, Training::with_consistency)
    }
}

pub fn set_summary(figures: &mut Figures, summary: &Summary) {
    figures.set_rows(summary.rows, summary.dropped_rows);
    let is_by_steps = summary.updates > 0;
    let set = if is_by_steps { Figures::set } else { Figures::set_json };
    set(figures, "epochs", Value::from(summary.epochs));
    set(figures, "batch_size", summary.batch_size.into());
    set(figures, "learning_rate", summary.learning_rate.into());
    set(figures, "trainers", summary.trainers.into());
    set(figures, "updates", summary.updates.into());
    if !is_by_steps {
        figures.set("iterations", summary.epochs);
    }
    if let Some(converged) = summary.converged {
        figures.set("converged", converged);
    }
    if let Some(text) = summary.warning() {
        note(text);
    }
    figures.set("loss", summary.loss());
    figures.set_json("losses", &summary.losses[..]);
}

pub fn classifier_figures(model: &Classifier) -> Figures {
    let mut figures = Figures::default();
    figures.set("target", model.label());
    let set = if model.classes().len() > 20 { Figures::set_json } else { Figures::set };
    set(&mut figures, "classes", model.classes());
    set_summary(&mut figures, model.summary());
    figures
}

//! The models that are trained against parameter tables, and their attributes.

use callsheet::Result;
use callsheet::files::Envelope;
use callsheet::learn::{Model, Save};
use callsheet::trainers::{Classifier, Factors, FactorsModel, Logistic, Network, Summary, Training};
use callsheet_files::holds;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::datasets::{Dataset, array};
use crate::errors::blocking;
use crate::fitted::{Fit, Fitted};

const LOGISTIC: &str = "logistic/2";
const NETWORK: &str = "network/2";
const FACTORS: &str = "factors/2";

pub fn load(envelope: &Envelope) -> Option<Result<Fitted>> {
    if holds(envelope, LOGISTIC) || holds(envelope, NETWORK) {
        return Some(Classifier::from_envelope(envelope).map(Fitted::new));
    }
    holds(envelope, FACTORS).then(|| FactorsModel::from_envelope(envelope).map(Fitted::new))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    epochs: Option<u64>,
    batch_size: Option<u64>,
    learning_rate: Option<f64>,
    trainers: Option<usize>,
    consistency: Option<String>,
    durable: bool,
    seed: u64,
}

impl Settings {
    fn training(self) -> Result<Training> {
        let mut training = Training::new().with_seed(self.seed).with_durable(self.durable);
        training = self.epochs.into_iter().fold(training, Training::with_epochs);
        training = self.batch_size.into_iter().fold(training, Training::with_batch_size);
        training = self.learning_rate.into_iter().fold(training, Training::with_learning_rate);
        training = self.trainers.into_iter().fold(training, Training::with_trainers);
        let consistency = self.consistency.as_deref().map(str::parse).transpose()?;
        Ok(consistency.into_iter().fold(training, Training::with_consistency))
    }
}

/// The fits, as static methods.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Trainers;

#[pymethods]
impl Trainers {
    #[staticmethod]
    fn logistic(
        py: Python<'_>,
        data: &Dataset,
        l2: f64,
        iterations: Option<usize>,
        settings: Settings,
    ) -> PyResult<Fitted> {
        let logistic = iterations.into_iter().fold(Logistic::new().with_l2(l2), Logistic::with_iterations);
        blocking(py, || logistic.with_training(settings.training()?).fit(&data.0).map(Fitted::new))
    }

    #[staticmethod]
    fn network(
        py: Python<'_>,
        data: &Dataset,
        hidden: Vec<usize>,
        activation: &str,
        l2: f64,
        settings: Settings,
    ) -> PyResult<Fitted> {
        blocking(py, || {
            let network = Network::new().with_hidden(hidden).with_activation(activation.parse()?).with_l2(l2);
            network.with_training(settings.training()?).fit(&data.0).map(Fitted::new)
        })
    }

    /// A note on the ids that a factorisation has not seen, if there are any.
    #[staticmethod]
    fn unseen(py: Python<'_>, model: &Fitted, data: &Dataset) -> PyResult<Option<String>> {
        blocking(py, || Ok(callsheet_trainers::unseen_ids(model.get::<FactorsModel>()?.unseen(&data.0)?)))
    }

    #[staticmethod]
    fn factors(py: Python<'_>, data: &Dataset, rank: usize, settings: Settings) -> PyResult<Fitted> {
        blocking(py, || {
            Factors::new().with_rank(rank).with_training(settings.training()?).fit(&data.0).map(Fitted::new)
        })
    }
}

fn describe_run(summary: &Summary, attributes: &Bound<'_, PyDict>) -> PyResult<()> {
    attributes.set_item("n_samples_", summary.rows)?;
    attributes.set_item("n_dropped_", summary.dropped_rows)?;
    attributes.set_item("n_iter_", summary.epochs)?;
    attributes.set_item("n_updates_", summary.updates)?;
    attributes.set_item("loss_", summary.loss())?;
    attributes.set_item("loss_curve_", &summary.losses)
}

impl Fit for Classifier {
    fn tag(&self) -> &'static str {
        if self.layers().len() == 1 { LOGISTIC } else { NETWORK }
    }

    fn envelope(&self) -> Result<Envelope> {
        self.to_envelope()
    }

    fn model(&self) -> Option<&dyn Model> {
        Some(self)
    }

    fn describe(&self, attributes: &Bound<'_, PyDict>) -> PyResult<()> {
        let py = attributes.py();
        let layers = self.layers().into_iter().map(|(weights, biases)| Ok((array(py, weights)?, array(py, biases)?)));
        attributes.set_item("layers", layers.collect::<PyResult<Vec<_>>>()?)?;
        attributes.set_item("activation", self.activation().name())?;
        attributes.set_item("converged", self.summary().converged)?;
        attributes.set_item("warning", self.summary().warning())?;
        attributes.set_item("classes_", self.classes())?;
        attributes.set_item("label", self.label())?;
        describe_run(self.summary(), attributes)
    }
}

impl Fit for FactorsModel {
    fn tag(&self) -> &'static str {
        FACTORS
    }

    fn envelope(&self) -> Result<Envelope> {
        self.to_envelope()
    }

    fn model(&self) -> Option<&dyn Model> {
        Some(self)
    }

    fn describe(&self, attributes: &Bound<'_, PyDict>) -> PyResult<()> {
        for (name, side) in [("user", self.users()), ("item", self.items())] {
            attributes.set_item(format!("{name}s_"), side.ids())?;
            attributes.set_item(format!("{name}_biases_"), array(attributes.py(), side.biases())?)?;
            attributes.set_item(format!("{name}_factors_"), array(attributes.py(), side.factors())?)?;
        }
        attributes.set_item("columns", [self.users().column(), self.items().column(), self.target()])?;
        attributes.set_item("mean_", self.mean())?;
        describe_run(self.summary(), attributes)
    }
}

//! The `learn` library's computations, and the attributes of their results.

use callsheet::Result;
use callsheet::files::Envelope;
use callsheet::learn::{
    Covariance, KMeans, LinearModel, Method, Model, Moments, NaiveBayes, Pca, Prior, Qr, Regression, Response, Save,
    Saved, Start, Svd, Table,
};
use callsheet::ndarray::{Array2, ArrayView, Dimension};
use callsheet_files::holds;
use callsheet_learn::{FIGURE_NAMES, TAGS, figures_of};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::connection::Connection;
use crate::datasets::{Dataset, array, fetched, matrix};
use crate::errors::blocking;
use crate::fitted::{Fit, Fitted};

pub fn load(envelope: &Envelope) -> Option<Result<Fitted>> {
    TAGS.iter().any(|tag| holds(envelope, tag)).then(|| Saved::from_envelope(envelope).map(Fitted::new))
}

fn compute<T: Into<Saved>>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<Fitted> {
    blocking(py, || work().map(|result| Fitted::new(result.into())))
}

/// Its functions, as static methods.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Learn;

type Uncertainty<'py> = (Vec<[f64; 2]>, Bound<'py, PyAny>);

#[derive(FromPyObject)]
enum StartChoice {
    Name(String),
    Given(PyBuffer<f64>),
}

#[pymethods]
impl Learn {
    #[staticmethod]
    fn table(py: Python<'_>, data: &Dataset) -> PyResult<Fitted> {
        compute(py, || Table::of(&data.0))
    }

    #[staticmethod]
    fn scatter(py: Python<'_>, link: &Connection, table: &Fitted) -> PyResult<Dataset> {
        blocking(py, || match table.get()? {
            Saved::Table(table) => table.clone().scatter(&link.client()).map(Dataset),
            _ => Err(table.unfit()),
        })
    }

    #[staticmethod]
    fn moments(py: Python<'_>, data: &Dataset) -> PyResult<Fitted> {
        compute(py, || Moments::of(&data.0))
    }

    #[staticmethod]
    fn covariance(py: Python<'_>, data: &Dataset) -> PyResult<Fitted> {
        compute(py, || Covariance::of(&data.0))
    }

    #[staticmethod]
    fn factor(py: Python<'_>, data: &Dataset, is_svd: bool) -> PyResult<Fitted> {
        if is_svd { compute(py, || Svd::of(&data.0)) } else { compute(py, || Qr::of(&data.0)) }
    }

    /// The same, with Q or U.
    #[staticmethod]
    fn factor_tall(py: Python<'_>, data: &Dataset, is_svd: bool) -> PyResult<(Fitted, Dataset)> {
        let (factors, tall) = blocking(py, || match is_svd {
            true => Svd::with_u(&data.0).map(|(svd, u)| (Saved::from(svd), u)),
            false => Qr::with_q(&data.0).map(|(qr, q)| (Saved::from(qr), q)),
        })?;
        Ok((Fitted::new(factors), Dataset(tall)))
    }

    #[staticmethod]
    fn pca(py: Python<'_>, data: &Dataset, components: Option<usize>, standardise: bool) -> PyResult<Fitted> {
        let settings = components.into_iter().fold(Pca::new(), Pca::with_components);
        compute(py, || settings.with_standardise(standardise).fit(&data.0))
    }

    #[staticmethod]
    fn regression(py: Python<'_>, data: &Dataset, alphas: Vec<f64>, intercept: bool, method: &str) -> PyResult<Fitted> {
        let method = match method {
            "qr" => Method::Qr,
            "normal-equations" => Method::NormalEquations,
            _ => {
                return Err(PyValueError::new_err(format!(
                    "method must be 'qr' or 'normal-equations', not '{method}'"
                )));
            }
        };
        compute(py, || Regression::ridge_for_each(alphas).with_intercept(intercept).with_method(method).fit(&data.0))
    }

    #[staticmethod]
    fn naive_bayes(
        py: Python<'_>,
        data: &Dataset,
        alphas: Vec<f64>,
        fit_prior: bool,
        given: Option<Vec<f64>>,
    ) -> PyResult<Fitted> {
        let prior = given.map_or(if fit_prior { Prior::Frequency } else { Prior::Uniform }, Prior::Given);
        compute(py, || NaiveBayes::new().with_alphas(alphas).with_prior(prior).fit(&data.0))
    }

    #[staticmethod]
    fn kmeans(
        py: Python<'_>,
        data: &Dataset,
        clusters: usize,
        start: StartChoice,
        seed: u64,
        limits: (usize, usize, f64),
    ) -> PyResult<Fitted> {
        let start = match start {
            StartChoice::Given(centres) => Start::Given(matrix(py, &centres)?),
            StartChoice::Name(name) => match name.as_str() {
                "first" => Start::First,
                "random" => Start::Random,
                "k-means++" => Start::PlusPlus,
                "k-means||" => Start::Parallel,
                _ => return Err(PyValueError::new_err("init must be 'k-means++', 'k-means||', 'random' or 'first'")),
            },
        };
        let (runs, iterations, tolerance) = limits;
        let settings = KMeans::new(clusters).with_start(start).with_seed(seed).with_runs(runs);
        compute(py, || settings.with_iterations(iterations).with_tolerance(tolerance).fit(&data.0))
    }

    #[staticmethod]
    fn inertia(py: Python<'_>, model: &Fitted, data: &Dataset) -> PyResult<f64> {
        blocking(py, || match model.get()? {
            Saved::KMeansModel(model) => model.inertia_of(&data.0),
            _ => Err(model.unfit()),
        })
    }

    /// For each response, the bounds of its intercept and then of its coefficients, and their covariance.
    #[staticmethod]
    fn uncertainty<'py>(py: Python<'py>, model: &Fitted, level: f64) -> PyResult<Vec<Uncertainty<'py>>> {
        let found = blocking(py, || {
            let Saved::LinearModel(model) = model.get()? else { return Err(model.unfit()) };
            let each = |(index, own): (usize, &Response)| {
                let bounds = [vec![own.intercept_confidence_interval(level)], own.confidence_intervals(level)].concat();
                Some((bounds, model.coefficient_covariance(index)?))
            };
            Ok(model.responses().iter().enumerate().filter_map(each).collect::<Vec<_>>())
        })?;
        found.into_iter().map(|(bounds, covariance)| Ok((bounds, array(py, covariance.view())?))).collect()
    }
}

struct Attributes<'a, 'py>(&'a Bound<'py, PyDict>);

impl Attributes<'_, '_> {
    fn array(&self, name: &str, view: ArrayView<'_, f64, impl Dimension>) -> PyResult<()> {
        self.0.set_item(name, array(self.0.py(), view)?)
    }

    fn rows(&self, rows: u64, dropped: u64, settings: &impl serde::Serialize) -> PyResult<()> {
        self.0.set_item("n_samples_", rows)?;
        self.0.set_item("n_dropped_", dropped)?;
        self.0.set_item("settings", serde_json::to_string(settings).map_err(std::io::Error::from)?)
    }

    fn moments(&self, moments: &Moments) -> PyResult<()> {
        let figures = Array2::from(moments.iter().map(|(_, own)| figures_of(own)).collect::<Vec<_>>());
        FIGURE_NAMES.iter().zip(figures.columns()).try_for_each(|(name, own)| self.array(name, own))?;
        self.0.set_item("columns", moments.columns())?;
        self.0.set_item("rows", moments.rows())
    }

    fn covariance(&self, pairs: &Covariance) -> PyResult<()> {
        self.0.set_item("columns", pairs.columns())?;
        self.0.set_item("rows", pairs.rows())?;
        self.array("counts", pairs.counts().mapv(|count| count as f64).view())?;
        self.array("means", pairs.means().view())?;
        self.array("covariance", pairs.covariance().view())?;
        self.array("correlation", pairs.correlation().view())
    }

    fn qr(&self, qr: &Qr) -> PyResult<()> {
        self.0.set_item("columns", qr.columns())?;
        self.0.set_item("rows", qr.rows())?;
        self.0.set_item("dropped_rows", qr.dropped_rows())?;
        self.0.set_item("dependent_columns", qr.dependent_columns())?;
        self.array("r", qr.r())
    }

    fn linear(&self, model: &LinearModel) -> PyResult<()> {
        self.rows(model.rows(), model.dropped_rows(), model.settings())?;
        self.0.set_item("rank_", model.rank() - usize::from(model.has_intercept()))?;
        self.0.set_item("dependent_columns_", model.dependent_columns())?;
        self.0.set_item("responses", serde_json::to_string(model.responses()).map_err(std::io::Error::from)?)
    }
}

impl Fit for Saved {
    fn tag(&self) -> &'static str {
        self.tag()
    }

    fn envelope(&self) -> Result<Envelope> {
        self.to_envelope()
    }

    fn model(&self) -> Option<&dyn Model> {
        self.model()
    }

    fn merge(&self, other: &Fitted) -> Result<Fitted> {
        self.merge(other.get()?).map(Fitted::new)
    }

    fn describe(&self, attributes: &Bound<'_, PyDict>) -> PyResult<()> {
        let set = Attributes(attributes);
        match self {
            Self::Table(table) => {
                let blocks = table.blocks().iter().map(|block| fetched(attributes.py(), block));
                attributes.set_item("blocks", blocks.collect::<PyResult<Vec<_>>>()?)?;
                attributes.set_item("columns", &table.schema().columns)
            }
            Self::Moments(moments) => set.moments(moments),
            Self::Covariance(pairs) => set.covariance(pairs),
            Self::Qr(qr) => set.qr(qr),
            Self::Svd(svd) => {
                set.qr(svd.qr())?;
                set.array("singular_values", svd.singular_values())?;
                set.array("v", svd.v())
            }
            Self::PcaModel(model) => {
                set.rows(model.rows(), model.dropped_rows(), model.settings())?;
                set.array("components_", model.components())?;
                set.array("explained_variance_", model.explained_variance().view())?;
                set.array("explained_variance_ratio_", model.explained_variance_ratio().view())?;
                set.array("singular_values_", model.singular_values())?;
                set.array("mean_", model.means().view())?;
                set.array("scale_", model.scales())
            }
            Self::LinearModel(model) => set.linear(model),
            Self::NaiveBayesModel(model) => {
                set.rows(model.rows(), model.dropped_rows(), model.settings())?;
                attributes.set_item("classes_", model.classes())?;
                attributes.set_item("class_count_", model.class_counts())?;
                attributes.set_item("label", model.label())?;
                set.array("class_log_prior_", model.log_priors().view())?;
                set.array("feature_count_", model.feature_counts().view())?;
                set.array("feature_log_prob_", model.log_probabilities().view())
            }
            Self::KMeansModel(model) => {
                set.rows(model.rows(), model.dropped_rows(), &())?;
                attributes.set_item("inertia_", model.inertia())?;
                attributes.set_item("n_iter_", model.iterations())?;
                attributes.set_item("cluster_sizes_", model.sizes())?;
                set.array("cluster_centers_", model.centres())
            }
            _ => Err(PyValueError::new_err(format!("Python has no class for a `{}`", self.tag()))),
        }
    }
}

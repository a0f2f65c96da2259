//! Calling the renderer until it has all its answers, and sharing the output between clusters.
//!
//! What a chart asks is known only once it has run. So the clusters with equal values pool the
//! questions, answer them ahead, and share an output if their answers are equal too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use weak_table::WeakValueHashMap;

use super::cluster::Capabilities;
use super::objects::{ChartObjects, ObjectMaker};
use super::{ChartCluster, ChartError};
use crate::api::outfitter::addon_release::ApiQuestions;
use crate::payload::{Sensitivity, digest};
use crate::sources::renderer::{
    ChartOutput, ChartRequest, Generated, Lookup, LookupAnswer, RenderError, RenderedChart,
};
use crate::sources::{RENDERERS, RenderTarget};
use crate::telemetry::metrics::CacheLookup;

/// How often a chart may ask for lookups that it could not name before.
pub(super) const MAX_ROUNDS: usize = 8;
/// The name of this cache in the metrics.
const CACHE: &str = "chart";

/// The outputs of one chart, by a digest of its values, patches and `.Release`.
#[derive(Default)]
pub(super) struct Engine(Mutex<WeakValueHashMap<String, Weak<Peers>>>);

/// What the clusters have in common that differ at most in their answers.
#[derive(Default)]
pub(super) struct Peers {
    known: Mutex<Questions>,
    /// By a digest of the answers. An output with generated values is never here.
    outputs: Mutex<WeakValueHashMap<String, Weak<ChartObjects>>>,
    /// One renders while the others wait for its output. It is never held while a cluster is asked.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default, PartialEq)]
struct Questions {
    apis: ApiQuestions,
    /// Those that the chart asks before it has any answer.
    first_lookups: BTreeSet<Lookup>,
    /// It makes keys or passwords, so that there is no output to wait for.
    generates: bool,
}

/// One chart as it renders for one cluster.
pub(super) struct Outcome {
    pub objects: Arc<ChartObjects>,
    /// Those that the chart used.
    pub answers: Vec<LookupAnswer>,
    pub generated: Generated,
    pub renew_at: Option<Timestamp>,
    /// Holding this keeps the output in the cache.
    pub peers: Arc<Peers>,
}

impl Engine {
    /// `request` lacks the cluster's version and APIs. Its answers stand, and are not asked again.
    pub async fn render(
        &self,
        request: &ChartRequest<'_>,
        maker: &ObjectMaker,
        target: &RenderTarget<'_>,
    ) -> Result<Outcome, ChartError> {
        let inputs = json!([
            request.values,
            request.patches,
            request.release,
            request.stored_at,
            request.sensitivity.is_confidential()
        ]);
        let key = digest::of::<64>([inputs.to_string()]);
        let peers = self.0.lock().entry(key).or_insert_with(Arc::default);
        let answers = request.answers.iter().cloned();
        let mut call = Call {
            request,
            maker,
            target,
            peers,
            answers: answers.map(|it| (it.lookup, it.answer)).collect(),
            open: BTreeSet::new(),
            rounds: 0,
            has_failed: false,
        };
        // Each turn that gives nothing has added to the questions.
        loop {
            if let Some(outcome) = call.try_once().await? {
                return Ok(outcome);
            }
        }
    }
}

struct Call<'a> {
    request: &'a ChartRequest<'a>,
    maker: &'a ObjectMaker,
    target: &'a RenderTarget<'a>,
    peers: Arc<Peers>,
    answers: BTreeMap<Lookup, Value>,
    /// What the last run asked for.
    open: BTreeSet<Lookup>,
    rounds: usize,
    /// A run has failed, perhaps over a kind that it had not been told of.
    has_failed: bool,
}

impl Call<'_> {
    async fn try_once(&mut self) -> Result<Option<Outcome>, ChartError> {
        let known = self.peers.known.lock().clone();
        let capabilities = self.ask_cluster(&known).await?;
        let peers = Arc::clone(&self.peers);
        let _turn = if known.generates {
            None
        } else {
            Some(peers.turn.lock().await)
        };
        if *peers.known.lock() != known {
            return Ok(None);
        }
        let shared = peers
            .outputs
            .lock()
            .get(&self.key(&capabilities, &known.apis));
        if let Some(objects) = shared {
            CacheLookup::Hit.count(CACHE);
            return Ok(Some(self.outcome(objects)));
        }

        CacheLookup::Miss.count(CACHE);
        match self.run(&capabilities).await {
            Ok(ChartOutput::Rendered(chart)) => self.accept(*chart, &capabilities).await,
            Ok(ChartOutput::Asks(lookups)) => self.note_lookups(lookups).map(|()| None),
            Err(RenderError::Invalid(_)) if !self.has_failed => {
                self.has_failed = true;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn ask_cluster(&mut self, known: &Questions) -> Result<Capabilities, ChartError> {
        let cluster = self.target.cluster;
        let mut open = std::mem::take(&mut self.open);
        if self.answers.is_empty() {
            open.extend(known.first_lookups.iter().cloned());
        }
        let lookups = try_join_all(open.iter().map(|lookup| cluster.look_up(lookup)));
        let (answers, capabilities) = tokio::try_join!(lookups, cluster.capabilities(&known.apis))?;
        self.answers.extend(open.into_iter().zip(answers));
        if !self.has_failed {
            return Ok(capabilities);
        }
        let everything = ApiQuestions {
            needs_all: true,
            ..ApiQuestions::default()
        };
        Ok(cluster
            .capabilities(&everything)
            .await
            .unwrap_or(capabilities))
    }

    async fn run(&self, capabilities: &Capabilities) -> Result<ChartOutput, RenderError> {
        let request = ChartRequest {
            kube_version: &capabilities.kube_version,
            api_versions: &capabilities.apis,
            answers: &self.answers_to(self.answers.keys()),
            ..self.request.clone()
        };
        let target = self.target;
        target
            .renderer
            .render_chart(&request, target.priority)
            .await
    }

    fn note_lookups(&mut self, lookups: Vec<Lookup>) -> Result<(), ChartError> {
        self.rounds += 1;
        if self.rounds > MAX_ROUNDS {
            return Err(ChartError::TooManyLookups);
        }
        if self.answers.is_empty() {
            self.peers.known.lock().first_lookups.extend(lookups);
        } else {
            self.open.extend(lookups);
        }
        Ok(())
    }

    /// `None` if the chart has asked about a kind that had not been discovered.
    async fn accept(
        &self,
        mut chart: RenderedChart,
        capabilities: &Capabilities,
    ) -> Result<Option<Outcome>, ChartError> {
        let generated = std::mem::take(&mut chart.generated);
        let questions = {
            let mut known = self.peers.known.lock();
            known.apis.add(&chart.questions());
            known.generates |= !generated.is_empty();
            known.apis.clone()
        };
        if !capabilities.suffice_for(&questions) {
            return Ok(None);
        }

        let has_read_secret = (self.answers_to(chart.lookups.iter()).iter())
            .any(|it| it.lookup.kind == "Secret" && it.answer != json!({}));
        let mut maker = self.maker.clone();
        maker.keeps_written = matches!(self.target.cluster, ChartCluster::Described { .. });
        if has_read_secret || !generated.is_empty() {
            maker.sensitivity = Sensitivity::Confidential;
        }
        let renew_at = chart.renew_at;
        let objects = RENDERERS.run(move || maker.chart(chart)).await;
        let objects = Arc::new(objects.map_err(|_| ChartError::Crashed)??);
        if generated.is_empty() {
            let key = self.key(capabilities, &questions);
            self.peers.outputs.lock().insert(key, Arc::clone(&objects));
        }
        Ok(Some(Outcome {
            generated,
            renew_at,
            ..self.outcome(objects)
        }))
    }

    fn outcome(&self, objects: Arc<ChartObjects>) -> Outcome {
        Outcome {
            answers: self.answers_to(objects.lookups.iter()),
            objects,
            generated: Generated::new(),
            renew_at: None,
            peers: Arc::clone(&self.peers),
        }
    }

    fn key(&self, capabilities: &Capabilities, questions: &ApiQuestions) -> String {
        let asked = json!([questions.asked, questions.needs_all]);
        let answers = json!(Vec::from_iter(&self.answers));
        digest::of::<64>([
            asked.to_string(),
            capabilities.digest(questions),
            answers.to_string(),
        ])
    }

    fn answers_to<'l>(&self, lookups: impl Iterator<Item = &'l Lookup>) -> Vec<LookupAnswer> {
        let answered = |lookup: &Lookup| {
            Some(LookupAnswer {
                lookup: lookup.clone(),
                answer: self.answers.get(lookup)?.clone(),
            })
        };
        lookups.filter_map(answered).collect()
    }
}

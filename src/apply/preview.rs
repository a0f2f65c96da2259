//! What a write would do, by server-side dry run. Nothing here stores anything.

use serde_json::Value;

use super::object::Object;
use super::{Act, ApplyOptions, Method, Write};
use crate::client::watch::Detail;
use crate::client::{Request, RequestError, Session};
use crate::payload::{Identity, Manifest};
use crate::telemetry::redact::Sensitivity;

/// What would become of one object.
pub enum Effect {
    Written(Preview),
    /// It would be deleted and created again. The manifest stands for the result.
    Recreated(Preview),
    Deleted,
    Refused(String),
}

/// An object as it is, and as it would be.
pub struct Preview {
    /// Null if it is not there.
    pub before: Value,
    pub after: Value,
    pub confidential: bool,
}

impl Effect {
    pub fn mask(&mut self) {
        if let Self::Written(preview) | Self::Recreated(preview) = self {
            preview.confidential = true;
        }
    }

    /// Makes each refusal an effect. An `Err` is the cluster's silence.
    pub fn collect(
        tried: Vec<(Identity, Result<Option<Self>, RequestError>)>,
    ) -> Result<Vec<(Identity, Self)>, RequestError> {
        let effect = |(object, result)| match result {
            Ok(effect) => Option::map(effect, |effect| Ok((object, effect))),
            Err(error @ RequestError::Unreachable(_)) => Some(Err(error)),
            Err(error) => Some(Ok((object, Self::Refused(error.to_string())))),
        };
        tried.into_iter().filter_map(effect).collect()
    }
}

/// `None` if nothing would be sent. A server cannot try an object whose namespace or CRD is only among its
/// `siblings`, and then its manifest stands for the result.
pub async fn preview<'m>(
    session: &Session,
    write: &Write<'_>,
    mut siblings: impl Iterator<Item = &'m Manifest>,
) -> Result<Option<Effect>, RequestError> {
    let (manifest, object) = (write.manifest, &write.manifest.identity);
    let written = |before: Option<Value>, after| {
        Ok(Some(Effect::Written(Preview {
            before: before.unwrap_or_default(),
            after,
            confidential: manifest.confidential,
        })))
    };
    let is_awaited = |it: &Manifest| match &it.defines {
        Some(definition) => object.is(&definition.group, &definition.kind),
        None => it.identity.is("", "Namespace") && it.identity.key.name == object.key.namespace,
    };
    let kind = match session.served(&manifest.api_version, &object.kind).await {
        Err(RequestError::Unusable(_)) if siblings.any(is_awaited) => {
            return written(None, manifest.object());
        }
        kind => kind?,
    };
    let live = read(session, write).await?;
    let plain = |act| ApplyOptions {
        act,
        exists: live.is_some(),
        adopted: false,
        predecessors: Vec::new(),
        ignored: Vec::new(),
        yields_replicas: true,
        detail: Detail::Whole,
    };
    let claim = match write.method {
        Method::Claim(claim) => claim,
        Method::Apply(_) => &plain(Act::Apply),
        Method::Create => &plain(if live.is_some() {
            Act::Nothing
        } else {
            Act::Create
        }),
    };
    let sender = Object {
        client: &session.client,
        kind: &kind,
        write,
    };
    let request = match &claim.act {
        Act::Refuse(error) => return Err(error.clone()),
        Act::Nothing | Act::Mark => return Ok(None),
        _ => sender.request(claim, live.as_ref()).await?,
    };
    let mut after: Value = match sender.exchange(request.dry_run()).await {
        Err(error) if error.is_not_found() && siblings.any(is_awaited) => {
            return written(None, manifest.object());
        }
        after => after?,
    };
    // What a server adds to a new object, such as an address or a UID, would set every cluster apart.
    let Some(live) = live else {
        return written(None, manifest.object());
    };
    // A real write first hands a newly ignored field to another manager, which a dry run cannot.
    for pointer in &claim.ignored {
        if let Some((field, kept)) = after.pointer_mut(pointer).zip(live.pointer(pointer)) {
            field.clone_from(kept);
        }
    }
    written(Some(live), after)
}

pub async fn preview_recreation(
    session: &Session,
    write: &Write<'_>,
) -> Result<Effect, RequestError> {
    check_creatable(session, write).await?;
    let (after, confidential) = (write.manifest.object(), write.manifest.confidential);
    let before = super::shape::project(&read(session, write).await?.unwrap_or_default(), &after);
    Ok(Effect::Recreated(Preview {
        before,
        after,
        confidential,
    }))
}

async fn read(
    session: &Session,
    Write { manifest, .. }: &Write<'_>,
) -> Result<Option<Value>, RequestError> {
    if manifest.generates_name {
        return Ok(None);
    }
    let kind = session
        .served(&manifest.api_version, &manifest.identity.kind)
        .await?;
    session
        .client
        .fetch(
            Request::get(&kind, &manifest.key())
                .sensitivity(Sensitivity::confidential_if(manifest.confidential)),
        )
        .await
}

/// `Ok` if the server would create the object, were the present one deleted.
pub async fn check_creatable(session: &Session, write: &Write<'_>) -> Result<(), RequestError> {
    let kind = session
        .served(&write.manifest.api_version, &write.manifest.identity.kind)
        .await?;
    Object {
        client: &session.client,
        kind: &kind,
        write,
    }
    .is_creatable()
    .await
}

//! What each path does. `docs/console.md` lists them.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use labguard_display as display;
use labguard_supervisor::{ConsoleMessage, Instruction};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, access, links};
use crate::client::grant;

const MOST_BODY_BYTES: usize = 64 * 1024;
/// How long a page's call for the state waits for a change.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
/// The page's files, which hold no data and so need no secret.
const FILES: [(&str, &str, &str); 14] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/theme.css", STYLE, include_str!("shared/theme.css")),
    ("/console.css", STYLE, include_str!("page/console.css")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/history.js", SCRIPT, include_str!("page/history.js")),
    ("/jobs.js", SCRIPT, include_str!("page/jobs.js")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/picture.js", SCRIPT, include_str!("page/picture.js")),
    ("/pane.js", SCRIPT, include_str!("page/pane.js")),
    ("/queue.js", SCRIPT, include_str!("page/queue.js")),
    ("/card.js", SCRIPT, include_str!("page/card.js")),
    ("/arming.js", SCRIPT, include_str!("page/arming.js")),
];

struct Failure(StatusCode, anyhow::Error);

impl From<anyhow::Error> for Failure {
    /// The call was understood, but the lab is not in a state to carry it out.
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::CONFLICT, error)
    }
}

fn malformed(error: impl std::fmt::Display) -> Failure {
    Failure(StatusCode::BAD_REQUEST, anyhow!("{error}"))
}

#[derive(Deserialize)]
struct Waited {
    after: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    ticket: String,
    #[serde(default)]
    note: String,
    #[serde(default)]
    grant: String,
    /// When the operator answered, in milliseconds by this host's clock. This process too may have been suspended.
    issued: Option<u64>,
}

pub(super) async fn respond(request: Request<Incoming>, shared: Arc<Shared>) -> Response<Full<Bytes>> {
    let file = FILES.iter().find(|(path, ..)| {
        *path == request.uri().path() && [Method::GET, Method::HEAD].contains(request.method())
    });
    let of_json = |status, value: Value| (status, "application/json", Bytes::from(value.to_string()));
    let of_failure = |Failure(status, error)| {
        of_json(status, json!({ "error": display::escape_line(&format!("{error:#}")) }))
    };
    let (status, kind, body) = match (shared.access.check_source(request.headers()), file) {
        (Err(why), _) => of_failure(Failure(StatusCode::FORBIDDEN, anyhow!(why))),
        (Ok(()), Some((_, kind, text))) => (StatusCode::OK, *kind, Bytes::from(*text)),
        (Ok(()), None) if !shared.access.has_secret(request.headers()) => of_failure(Failure(
            StatusCode::UNAUTHORIZED,
            anyhow!("this needs the header Authorization: Bearer SECRET"),
        )),
        (Ok(()), None) => {
            call(request, shared).await.map_or_else(of_failure, |value| of_json(StatusCode::OK, value))
        }
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    for (name, value) in access::HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn call(request: Request<Incoming>, shared: Arc<Shared>) -> Result<Value, Failure> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MOST_BODY_BYTES).collect().await;
    let body = body.map_err(|error| {
        malformed(format!("the body must be whole, and at most {MOST_BODY_BYTES} bytes: {error}"))
    })?;
    let query = head.uri.query().unwrap_or_default();
    let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
    let number = |text: &str| text.parse::<u64>().map_err(|_| malformed(format!("{text} is not a number")));
    Ok(match (head.method.as_str(), &path[..]) {
        ("GET", ["api", "requests"]) => shared.view.borrow().requests(),
        ("GET", ["api", "state"]) => {
            let Waited { after } = serde_urlencoded::from_str(query).map_err(malformed)?;
            let mut view = shared.view.subscribe();
            let _ =
                tokio::time::timeout(LONGEST_WAIT, view.wait_for(|view| Some(view.version) != after)).await;
            shared.view.borrow().whole()
        }
        ("GET", ["api", "history"]) => {
            let search = serde_urlencoded::from_str(query).map_err(malformed)?;
            aside(move || Ok(shared.history.search(&search))).await?
        }
        ("GET", ["api", "history", place]) => {
            let place = number(place)?;
            aside(move || shared.history.detail(place)).await?
        }
        ("GET", ["api", "jobs", job, "output"]) => {
            let job = number(job)?;
            let window = shared.view.borrow().get_window(job);
            aside(move || shared.history.latest_output(job, window)).await?
        }
        ("GET", ["api", "requests", id, "grant"]) => {
            let Answer { ticket, grant, .. } = serde_urlencoded::from_str(query).map_err(malformed)?;
            let (breadth, term) = grant::parse(&grant).map_err(malformed)?;
            json!({ "covers": shared.view.borrow().preview_grant(number(id)?, &ticket, (&breadth, term))? })
        }
        ("POST", ["api", "requests", id, verb @ ("approve" | "refuse" | "grant")]) => {
            let id = number(id)?;
            let answer: Answer = serde_json::from_slice(&body.to_bytes()).map_err(|error| {
                malformed(format!("the body must be JSON with the request's ticket: {error}"))
            })?;
            let mut message = ConsoleMessage::new(match *verb {
                "approve" => Instruction::Yes(id),
                "refuse" => Instruction::No(id, Some(answer.note).filter(|note| !note.trim().is_empty())),
                _ => {
                    let (breadth, term) = grant::parse(&answer.grant).map_err(malformed)?;
                    Instruction::Grant(id, breadth, term)
                }
            });
            if let Some(issued) =
                answer.issued.and_then(|it| UNIX_EPOCH.checked_add(Duration::from_millis(it)))
            {
                message.issued = message.issued.min(issued);
            }
            let gone = format!("Request {id} is no longer waiting; nothing was run.");
            links::instruct(&shared, message, gone, |link| link.get_request(id, &answer.ticket).is_some())
                .await
                .map(done)?
        }
        ("POST", ["api", "jobs", id, "cancel"]) => {
            let id = number(id)?;
            let (message, gone) =
                (ConsoleMessage::new(Instruction::Cancel(id)), format!("There is no job {id}."));
            links::instruct(&shared, message, gone, |link| link.has_job(id)).await.map(done)?
        }
        ("POST", ["api", "grants", id, "revoke"]) => {
            let id = number(id)?;
            let (message, gone) =
                (ConsoleMessage::new(Instruction::Revoke(id)), format!("There is no grant {id}."));
            links::instruct(&shared, message, gone, |link| link.has_grant(id)).await.map(done)?
        }
        ("POST", ["api", verb @ ("stop" | "resume")]) => {
            let is_stop = *verb == "stop";
            if shared.place.client().is_some() {
                let message =
                    ConsoleMessage::new(if is_stop { Instruction::Stop } else { Instruction::Resume });
                links::instruct(&shared, message, "The service is away.".into(), |_| true).await.map(done)?
            } else {
                const HOW: &str = "in the web console";
                aside(move || if is_stop { shared.place.stop(HOW) } else { shared.place.resume(HOW) })
                    .await
                    .map(done)?
            }
        }
        _ => {
            return Err(Failure(
                StatusCode::NOT_FOUND,
                anyhow!("there is no {} {}", head.method, head.uri.path()),
            ));
        }
    })
}

fn done((): ()) -> Value {
    json!({})
}

/// Does work that may wait for the disk on another thread, so that Stop is answered meanwhile.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("the work was lost")?
}

//! `transom status`

mod blame;
pub mod model;
pub mod words;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use transom_proto::{PRIVATE, Session, SessionError, private};

use self::model::Job;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
}

/// Which jobs to look at.
#[derive(Clone, clap::Args)]
pub struct Scope {
    /// Only the jobs with this name
    job: Option<String>,
    /// Ask the agent at this socket, or `private` ones [default: the system's and your private ones]
    #[arg(long, env = "TRANSOM_AGENT", value_name = "SOCKET")]
    agent: Option<String>,
}

/// What the agents have said.
#[derive(Default, serde::Serialize)]
pub struct Survey {
    /// Oldest first.
    pub jobs: Vec<Job>,
    /// The jobs that the agents had no room to tell of.
    pub omitted: u32,
}

impl Scope {
    /// Asks afresh, since a private agent does not end while anyone is connected.
    pub fn survey(&self) -> anyhow::Result<Survey> {
        let named = self.agent.as_deref().filter(|socket| !socket.is_empty());
        let mut answers = Vec::new();
        match named {
            Some(PRIVATE) => {}
            Some(socket) => answers.push(Session::connect(socket)?.status()?),
            None => answers.extend(Session::system()?.map(|agent| agent.status()).transpose()?),
        }
        if matches!(named, None | Some(PRIVATE)) {
            for socket in private::sockets()? {
                match Session::connect_private(&socket).and_then(|agent| agent.status()) {
                    // It has just ended.
                    Err(SessionError::AgentLost(why)) if why.kind() != io::ErrorKind::TimedOut => {}
                    // The name is another user's imitation.
                    Err(SessionError::Unreachable { .. }) => {}
                    answer => answers.push(answer?),
                }
            }
        }
        let omitted = answers.iter().map(|answer| answer.omitted).sum();
        let all = answers.into_iter().flat_map(|answer| answer.jobs);
        let wanted = all.filter(|job| self.job.as_ref().is_none_or(|name| *name == job.name));
        // Several agents here may have one job. If it is forming, its root knows the most.
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_key(|job| job.forming.as_ref().is_none_or(|known| known.root.is_empty()));
        let distinct = BTreeMap::from_iter(wanted.into_iter().map(|job| (job.id, job)));
        let mut jobs: Vec<_> = distinct.into_values().map(Job::from).collect();
        jobs.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Ok(Survey { jobs, omitted })
    }
}

pub fn main(Args { scope, json }: Args) -> anyhow::Result<ExitCode> {
    let survey = scope.survey()?;
    let text = if json { serde_json::to_string_pretty(&survey)? } else { words::survey(&survey) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(scope.job.is_some() && survey.jobs.is_empty()))),
    }
}

//! The MCP server. It is an unprivileged client of the service, and has no way to approve anything.

mod tools;
mod transport;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use labguard_supervisor::ClientKind;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::client::Client;
use crate::redact::{Level, NAMES_NOTICE, Pattern, UNTRUSTED_NOTICE};
use crate::toolbox::Toolbox;

struct Server {
    toolbox: Arc<Toolbox>,
    call_timeout: Duration,
    uses_names: bool,
}

/// Serves on stdin and stdout until the client goes. Its jobs end with this process.
pub fn serve(client: Client, patterns: Vec<Pattern>, call_timeout: Duration) -> Result<()> {
    let toolbox = Arc::new(Toolbox::new(client, ClientKind::Mcp, patterns)?);
    let uses_names = toolbox.lock_redaction().scope.redact != Level::Off;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let watcher = Arc::clone(&toolbox);
        std::thread::spawn(move || {
            await_hang_up();
            watcher.cancel_all();
        });
        let running = Server { toolbox, call_timeout, uses_names }
            .serve(transport::Stdio::open())
            .await
            .context("the MCP client did not start a session")?;
        running.waiting().await.map(drop).context("the MCP session failed")
    });
    // A read of stdin that is under way cannot be cancelled.
    runtime.shutdown_background();
    served
}

/// Returns when stdin is closed. The protocol's own reader would let calls in flight go on for seconds.
fn await_hang_up() {
    let stdin = std::io::stdin();
    let mut closed = [PollFd::new(stdin.as_fd(), PollFlags::from_bits_retain(libc::POLLRDHUP))];
    while poll(&mut closed, PollTimeout::NONE).is_err() {}
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let names = if self.uses_names { NAMES_NOTICE } else { "" };
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("labguard", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!(
                "Runs security tools on an authorised practice lab. Call describe_scope first. A person approves commands. {UNTRUSTED_NOTICE} {names}"
            ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::descriptions()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = tools::Call {
            toolbox: &self.toolbox,
            context: &context,
            deadline: Instant::now() + self.call_timeout,
        };
        let Some((text, is_error)) = call.answer(&request.name, request.arguments.unwrap_or_default()).await
        else {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        };
        let content = vec![ContentBlock::text(text.as_str())];
        Ok(if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }.into())
    }
}

# What the MCP conformance suite asks for and Gaterook declines, with why.
server:
  # A server's log lines would reach the agent outside any call's limits and record.
  - logging-set-level
  - tools-call-with-logging
  # So would changes to a resource, and completions.
  - resources-subscribe
  - resources-unsubscribe
  - completion-complete
  # A server must not put words to the model or questions to the user.
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  # HTTP keeps no sessions, so that each request shows its token. The suite warns of that.
  - server-sse-multiple-streams:server-sse-multiple-streams-session
client:
  # As above.
  - elicitation-sep1034-client-defaults
  # A stream that breaks is not resumed. A read fails, and a change is unknown.
  - sse-retry

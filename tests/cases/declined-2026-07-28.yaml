# What the MCP conformance suite asks for and Gaterook declines, with why.
server:
  # Completions would reach the agent outside any call's limits and record.
  - completion-complete
  # A server must not put words to the model or questions to the user, so no tool needs a capability of the client.
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  - input-required-result-basic-elicitation
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-request-state
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-non-tool-request
  - input-required-result-result-type
  - input-required-result-tampered-state
  - input-required-result-capability-check
  - input-required-result-missing-input-response
  - input-required-result-ignore-extra-params
client:
  # Its server asks for input, as above.
  - sep-2322-client-request-state
  # Its server first refuses 2026-07-28. That is the only modern revision, so Gaterook goes on with the older handshake.
  - request-metadata

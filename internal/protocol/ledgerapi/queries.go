package ledgerapi

// The audit query endpoints. Each takes a GET, so that the API server's service proxy needs to allow no other verb.
// The query is JSON in the URL parameter QueryParameter.
const (
	PathCalls   = "/v1/calls"
	PathChanges = "/v1/changes"
	PathCounts  = "/v1/counts"
	PathVerify  = "/v1/verify"

	QueryParameter = "q"
)

// A reader authenticates with a token of AuditorServiceAccount, which has no other permissions. RBAC on that
// account's tokens therefore controls who reads a namespace, for any login method. The account in the ledger's own
// namespace reads all namespaces.
const (
	AuditorServiceAccount = "toolremit-auditor"
	AuditAudience         = "toolremit.dev/audit"
	// HeaderToken carries the token, since the service proxy drops Authorization.
	HeaderToken = "Remit-Audit-Token"
)

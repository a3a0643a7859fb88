package audit

// KindModel is the Kind of a request to a model, whose name is the record's Tool.
const KindModel = "model"

// IsPlainModelCall reports whether r allows a request to a model in which the provider may run no tool.
func (r *Record) IsPlainModelCall() bool {
	return r.Kind == KindModel && r.Decision == Allow && len(r.Arguments) == 0
}

// Limit is the limit that denied a call. With CauseTooManyHolds, Calls is the number of pending holds.
type Limit struct {
	Calls  int `json:"calls,omitzero"`
	Tokens int `json:"tokens,omitzero"`
	// Maximum is the decimal bound on the sum of the CEL expression Amount.
	Amount  string `json:"amount,omitzero"`
	Maximum string `json:"maximum,omitzero"`
	// WindowMs is zero for the life of a session.
	WindowMs int64  `json:"windowMs,omitzero"`
	Per      string `json:"per,omitzero"`
}

// Usage has the tokens of one request to a model.
type Usage struct {
	// InputTokens includes CachedTokens, which the provider read from its prompt cache.
	InputTokens  int `json:"inputTokens"`
	CachedTokens int `json:"cachedTokens,omitzero"`
	// OutputTokens includes those of reasoning.
	OutputTokens int `json:"outputTokens"`
	// Estimated is true if the provider did not report the final counts, so they are derived from sizes.
	Estimated bool `json:"estimated,omitzero"`
}

// SumTokens returns the tokens that limits count. u may be nil.
func (u *Usage) SumTokens() int {
	if u == nil {
		return 0
	}
	return u.InputTokens + u.OutputTokens
}

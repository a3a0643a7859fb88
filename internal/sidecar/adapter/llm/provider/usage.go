package provider

import (
	"toolremit.dev/toolremit/internal/protocol/audit"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
)

// maxTokenCount is far above any real count, and keeps sums from overflowing.
const maxTokenCount = 1 << 28

// ReadUsage reads the usage object of any API. counts may be nil.
func ReadUsage(counts *jsontree.Node) audit.Usage {
	usage := readCounts(counts)
	// Anthropic leaves the iterations of a compaction out of the top-level counts.
	var total audit.Usage
	for _, iteration := range counts.Get("iterations").Items() {
		part := readCounts(iteration)
		total.InputTokens += part.InputTokens
		total.CachedTokens += part.CachedTokens
		total.OutputTokens += part.OutputTokens
	}
	if total.SumTokens() > usage.SumTokens() {
		return total
	}
	return usage
}

func readCounts(counts *jsontree.Node) audit.Usage {
	get := func(path ...string) int {
		node := counts
		for _, name := range path {
			node = node.Get(name)
		}
		count, _ := node.Integer()
		return min(max(count, 0), maxTokenCount)
	}
	// Only Anthropic's input_tokens excludes the tokens of the cache.
	cacheRead := get("cache_read_input_tokens")
	usage := audit.Usage{
		InputTokens: max(get("prompt_tokens"), get("input_tokens")+get("cache_creation_input_tokens")+cacheRead),
		CachedTokens: max(cacheRead, get("prompt_tokens_details", "cached_tokens"),
			get("input_tokens_details", "cached_tokens")),
	}
	// Some compatible servers have reasoning tokens only in the total.
	usage.OutputTokens = max(get("output_tokens"), get("completion_tokens"), get("total_tokens")-usage.InputTokens)
	return usage
}

// GetStopReason returns the provider's reason for ending the response, or "".
func (r *Response) GetStopReason() string {
	if r.StopReason == "" && len(r.Choices) > 0 {
		return r.Choices[0].StopReason
	}
	return r.StopReason
}

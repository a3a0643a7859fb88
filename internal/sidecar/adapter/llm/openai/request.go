package openai

import (
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/jsontree"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

const (
	harmlessFields = `frequency_penalty metadata moderation parallel_tool_calls presence_penalty
		prompt_cache_key prompt_cache_options prompt_cache_retention reasoning safety_identifier seed service_tier
		store stream_options temperature top_logprobs top_p user`

	// harmlessCompatibleFields are the sampling, reasoning and formatting options of OpenAI-compatible servers.
	harmlessCompatibleFields = `add_generation_prompt add_special_tokens bad_words best_of cache_control
		cache_prompt cache_salt chat_template_kwargs clear_thinking continue_final_message disable_reasoning
		do_sample echo enable_thinking guided_choice guided_grammar guided_json guided_regex ignore_eos
		include_reasoning include_stop_str_in_output keep_alive length_penalty min_p min_tokens prompt_logprobs
		prompt_mode random_seed reasoning_format repeat_penalty repetition_penalty request_id safe_prompt
		separate_reasoning skip_special_tokens spaces_between_special_tokens stop_token_ids structured_outputs
		think thinking thinking_budget tool_stream top_a top_k truncate_prompt_tokens typical_p user_id`
)

// NewFieldSet returns the fields that Chat Completions and Responses share, and those in lists.
func NewFieldSet(lists ...string) provider.FieldSet {
	return provider.NewFieldSet(
		append(lists, provider.ModelFields, provider.RouterFields, harmlessFields, harmlessCompatibleFields)...)
}

// IsStructuredFormat reports whether a response format is JSON.
func IsStructuredFormat(format *jsontree.Node) bool {
	kind := format.GetString("type")
	return kind == "json_schema" || kind == "json_object"
}

// FilterToolChoice deletes the removed tools from the tool_choice of body, and reports whether it still forces a
// call. allowedTools is the object with the members "mode" and "tools", if the choice has one.
func FilterToolChoice(
	body, allowedTools *jsontree.Node, tools *provider.ToolFilter, getName func(*jsontree.Node) string,
) (forcesCall bool, err error) {
	choice := body.Get("tool_choice")
	allowed := allowedTools.GetArray("tools")
	switch {
	case choice.Text() == "required" || choice.Text() == "any":
		if forcesCall, err = tools.MayForceCall(); !forcesCall {
			choice.Replace("auto")
		}
		return forcesCall, err
	case allowed == nil:
		return choice.HasKind('{'), tools.CheckChoice(getName(choice))
	}
	removed := ""
	anyKept := allowed.FilterChildren(func(tool *jsontree.Node) bool {
		name := getName(tool)
		if tools.Removed[name] {
			removed = name
		}
		return !tools.Removed[name]
	})
	switch isRequired := allowedTools.GetString("mode") == "required"; {
	case removed == "":
		return isRequired, nil
	case !anyKept && isRequired:
		return false, tools.CheckChoice(removed)
	case !anyKept:
		choice.Replace("none")
	case isRequired:
		if forcesCall, err = tools.MayForceCall(); !forcesCall {
			allowedTools.Set("mode", "auto")
		}
	}
	return forcesCall, err
}

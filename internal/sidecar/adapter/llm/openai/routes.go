package openai

import (
	"net/http"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/sidecar/adapter/llm/provider"
)

var (
	embeddingsFields = provider.NewFieldSet(provider.ModelFields, provider.RouterFields,
		`dimensions encoding_format input input_type output_dimension output_dtype truncate truncate_prompt_tokens`)
	imageFields = provider.NewFieldSet(provider.ModelFields, provider.RouterFields,
		`background complexity encrypted_edit_state frame_count frame_duration_ms image images input_fidelity markup
		mask moderation n output_compression output_format partial_images previous_request_id prompt quality
		response_format safety_identifier size store stream style svg`)
	audioFields = provider.NewFieldSet(provider.ModelFields, provider.RouterFields,
		`chunking_strategy file include input instructions keywords known_speaker_names known_speaker_references
		language languages prompt response_format speed stream stream_format temperature timestamp_granularities voice`)
	uploadFields = provider.NewFieldSet(`bytes expires_after filename md5 mime_type part_ids purpose`)
)

var commonRoutes = []provider.Route{
	{
		Method: http.MethodPost, Path: "/embeddings",
		ListModels: provider.ListModelFields, ParseDepth: 1, Fields: embeddingsFields,
	},
	{Method: http.MethodGet, Path: "/models"},
	{Method: http.MethodGet, Path: "/models/{id...}"},

	// A moderation model generates nothing, so spec.models does not cover it.
	{
		Method: http.MethodPost, Path: "/moderations", Endpoint: v1alpha1.EndpointModerations,
		Fields: provider.NewFieldSet(`input model safety_identifier user`),
	},

	{Method: http.MethodPost, Path: "/uploads", Endpoint: v1alpha1.EndpointFiles, Fields: uploadFields},
	{Method: http.MethodPost, Path: "/uploads/{id}/parts", Endpoint: v1alpha1.EndpointFiles, Body: provider.BodyUpload},
	{Method: http.MethodPost, Path: "/uploads/{id}/complete", Endpoint: v1alpha1.EndpointFiles, Fields: uploadFields},
	{Method: http.MethodPost, Path: "/uploads/{id}/cancel", Endpoint: v1alpha1.EndpointFiles},
	{Method: http.MethodGet, Path: "/containers/{id}/files", Endpoint: v1alpha1.EndpointFileContent},
	{Method: http.MethodGet, Path: "/containers/{id}/files/{id}", Endpoint: v1alpha1.EndpointFileContent},
	{Method: http.MethodGet, Path: "/containers/{id}/files/{id}/content", Endpoint: v1alpha1.EndpointFileContent},

	newMediaRoute("/images/generations", v1alpha1.EndpointImages, imageFields),
	newMediaRoute("/images/edits", v1alpha1.EndpointImages, imageFields),
	newMediaRoute("/images/variations", v1alpha1.EndpointImages, imageFields),
	newMediaRoute("/audio/speech", v1alpha1.EndpointAudio, audioFields),
	newMediaRoute("/audio/transcriptions", v1alpha1.EndpointAudio, audioFields),
	newMediaRoute("/audio/translations", v1alpha1.EndpointAudio, audioFields),
}

func newMediaRoute(path string, endpoint v1alpha1.Endpoint, fields provider.FieldSet) provider.Route {
	return provider.Route{
		Method: http.MethodPost, Path: path, Endpoint: endpoint, Body: provider.BodyForm,
		ListModels: provider.ListModelFields, Fields: fields,
	}
}

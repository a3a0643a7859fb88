package v1alpha1

// HTTPRoute describes the request of a tool on an HTTP server.
type HTTPRoute struct {
	// method is the request's method.
	// +kubebuilder:validation:Enum=GET;HEAD;OPTIONS;QUERY;POST;PUT;PATCH;DELETE
	// +required
	Method string `json:"method"`

	// path is a path template, relative to the server's url. Each {name} is a placeholder for a path parameter.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^/`
	// +required
	Path string `json:"path"`

	// url replaces the server's url for this tool, as for an API that receives uploads on another host.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https?://`
	// +optional
	URL string `json:"url,omitempty"`

	// query lists arguments that are sent in the query string. It is a short form of parameters with in: query.
	// An argument that is declared nowhere is sent in the body, or in the query string if the method is GET, HEAD or
	// OPTIONS, or a DELETE that has neither query nor contentTypes.
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=256
	// +optional
	Query []string `json:"query,omitempty"`

	// parameters describes the arguments whose location, name or serialization is not the default.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Parameters []HTTPParameter `json:"parameters,omitempty"`

	// style is the style of every query parameter and form field that does not have its own.
	// +optional
	Style ParameterStyle `json:"style,omitempty"`

	// contentTypes lists the media types that the server accepts for this request's body. A body of any other type
	// is denied. The default is application/json. If the body is a file, an entry can be a range such as image/*.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=256
	// +optional
	ContentTypes []string `json:"contentTypes,omitempty"`
}

// HTTPParameter maps an argument to a part of a request, as an OpenAPI parameter does.
type HTTPParameter struct {
	// name is the parameter's name in the request. In the body, the name $body stands for the entire body.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +required
	Name string `json:"name"`

	// in is the parameter's location: path, query, header, cookie, body for a field of the body, or querystring for
	// the entire query string.
	// +required
	In ParameterLocation `json:"in"`

	// argument is the parameter's name in inputSchema and in rules. The default is name. It distinguishes two
	// parameters that have the same name in different locations.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Argument string `json:"argument,omitempty"`

	// style is the parameter's OpenAPI style. The default is simple in the path and in a header, and form elsewhere.
	// +optional
	Style ParameterStyle `json:"style,omitempty"`

	// explode specifies whether each item of an array, or property of an object, is a separate parameter. The default
	// is true for the styles form, cookie and deepObject, and false for the others.
	// +optional
	Explode *bool `json:"explode,omitempty"`

	// contentType is the media type of a value that is serialized as a document, such as application/json, instead
	// of with a style.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	ContentType string `json:"contentType,omitempty"`

	// multiSegment allows the value of a path parameter to contain slashes, as a file's path does.
	// +optional
	MultiSegment bool `json:"multiSegment,omitempty"`

	// file marks a part of a multipart body, or $body, as a file. Its argument is an object with the file's name,
	// type, size and sha256, or an array of such objects.
	// +optional
	File bool `json:"file,omitempty"`
}

// ParameterLocation is the part of a request that contains a parameter.
// +kubebuilder:validation:Enum=path;query;querystring;header;cookie;body
type ParameterLocation string

// The parameter locations.
const (
	InPath        ParameterLocation = "path"
	InQuery       ParameterLocation = "query"
	InQueryString ParameterLocation = "querystring"
	InHeader      ParameterLocation = "header"
	InCookie      ParameterLocation = "cookie"
	InBody        ParameterLocation = "body"
)

// ParameterStyle is the serialization of a parameter's value as text.
// +kubebuilder:validation:Enum=simple;label;matrix;form;cookie;spaceDelimited;pipeDelimited;tabDelimited;deepObject
type ParameterStyle string

// The parameter styles. StyleTabDelimited is the collection format tsv of Swagger 2.0, and the others are OpenAPI's.
const (
	StyleSimple         ParameterStyle = "simple"
	StyleLabel          ParameterStyle = "label"
	StyleMatrix         ParameterStyle = "matrix"
	StyleForm           ParameterStyle = "form"
	StyleCookie         ParameterStyle = "cookie"
	StyleSpaceDelimited ParameterStyle = "spaceDelimited"
	StylePipeDelimited  ParameterStyle = "pipeDelimited"
	StyleTabDelimited   ParameterStyle = "tabDelimited"
	StyleDeepObject     ParameterStyle = "deepObject"
)

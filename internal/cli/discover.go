package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/api/validation"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/discover"
	"toolremit.dev/toolremit/internal/cli/discover/openapi"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/shared/httpclient"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

type discoverOptions struct {
	*app
	name, url, update, caFile, referenceRoot string
	headers                                  []string
	timeout                                  time.Duration
	selection                                openapi.Selection
	dryRun, list, fromAudit, isClusterScoped bool
	ledger                                   *ledgerFlags
	manifestPaths                            *[]string
	output                                   *outputFlag
}

func (a *app) newDiscoverCommand() *cobra.Command {
	o := &discoverOptions{app: a}
	cmd := &cobra.Command{
		Use:   "discover (URL | FILE | --from-audit [FILE])",
		Short: "Write a ToolServer from a server's own list of tools",
		Long: `discover prints a ToolServer with each tool's description, schema, pin and proposed action.

It asks the MCP server at URL, or reads a document from URL or FILE (- is standard input):
a saved tools/list result, Swagger 2.0, OpenAPI 3.0 to 3.2, or a list of Anthropic or OpenAI tool definitions.
The actions come from the server's own hints or from HTTP methods, so review them.

--tag, --path and --method select OpenAPI operations. An operation must match one value of each flag that is given.

--from-audit catalogs the tools that sidecars removed from model requests because the LLM server's catalog lacks them.
It reads their definitions from the ledger, or from a FILE of audit records. A tool that an MCP server in the cluster,
in -f or in the --update file already enforces is proposed as a delegate instead.

--update merges what it finds into a manifest. Your edits and comments stay, and so do
the omissions of tools that you deleted. It shows what the server added, removed or changed.`,
		Example: `  remit discover http://127.0.0.1:8080/mcp --name crm --url http://crm.sales.svc:8080/mcp > crm.yaml
  remit discover https://mcp.example.com/mcp --name docs -H "Authorization: Bearer $TOKEN"
  remit discover openapi.yaml --list
  remit discover openapi.yaml --name billing --tag invoices --method GET
  remit discover --from-audit -n sales --update claude.yaml
  remit discover http://127.0.0.1:8080/mcp --update crm.yaml --dry-run`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.name, "name", "", "Name of the ToolServer")
	flags.BoolVar(&o.isClusterScoped, "cluster-scoped", false, "Write a ClusterToolServer")
	flags.StringVar(&o.url, "url", "", "The server's url as agents' pods reach it (default: URL)")
	flags.StringArrayVarP(&o.headers, "header", "H", nil,
		`A header such as "Authorization: Bearer TOKEN", or @FILE with one to a line; never written to the manifest`)
	flags.StringVar(&o.caFile, "ca-bundle", "",
		"PEM file of the certificates to trust for the server; becomes spec.caBundle")
	flags.DurationVar(&o.timeout, "timeout", time.Minute, "How long to wait for the server")
	flags.StringSliceVar(&o.selection.Tags, "tag", nil, "Select the operations that have one of these tags")
	flags.StringArrayVar(&o.selection.Paths, "path", nil,
		"Select the operations whose path matches a pattern such as '/repos/*/*/issues/**'; may be repeated")
	flags.StringSliceVar(&o.selection.Methods, "method", nil, "Select the operations that have one of these methods")
	flags.BoolVar(&o.list, "list", false, "List each operation, and whether it is imported, instead of a ToolServer")
	flags.StringVar(&o.referenceRoot, "ref-root", "",
		"The directory whose files a $ref may read (default: the directory of FILE)")
	flags.StringVar(&o.update, "update", "", "Merge into the ToolServer or ClusterToolServer in this file")
	flags.BoolVar(&o.dryRun, "dry-run", false, "With --update, only show the changes, and exit with 1 if there are any")
	flags.BoolVar(&o.fromAudit, "from-audit", false, "Catalog the tools that sidecars removed from model requests")
	o.ledger = addLedgerFlags(cmd)
	o.manifestPaths = addFilenameFlag(cmd)
	o.output = addOutputFlag(cmd, formatYAML, formatJSON)
	_ = cmd.MarkFlagDirname("ref-root")
	cmd.MarkFlagsOneRequired("name", "update", "list")
	cmd.MarkFlagsMutuallyExclusive("url", "update")
	cmd.MarkFlagsMutuallyExclusive("cluster-scoped", "update")
	cmd.MarkFlagsMutuallyExclusive("list", "update")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if problems := utilvalidation.IsDNS1123Subdomain(o.name); o.update == "" && !o.list && len(problems) > 0 {
			return fmt.Errorf("--name %q: %s", o.name, problems[0])
		}
		if o.dryRun && o.update == "" {
			return errors.New("--dry-run needs --update")
		}
		if len(args) == 0 && !o.fromAudit {
			return errors.New("give the URL of a server, a FILE, or --from-audit")
		}
		for _, name := range []string{"state", "ledger-namespace", "ledger-url", "ledger-ca"} {
			if cmd.Flags().Changed(name) && len(args) > 0 {
				return fmt.Errorf("--%s selects a ledger, so it needs --from-audit without a FILE", name)
			}
		}
		return o.runDiscover(cmd.Context(), strings.Join(args, ""), cmd.Flags().Changed("output"))
	}
	return cmd
}

// runDiscover reads the ledger if source is empty.
func (o *discoverOptions) runDiscover(ctx context.Context, source string, structured bool) (err error) {
	existing := &discover.ExistingServer{Name: o.name}
	var existingText []byte
	if o.update != "" {
		if o.update == manifest.Stdin {
			return errors.New("--update needs a file that can be written")
		}
		if existingText, err = o.readFile(o.update); err != nil {
			return err
		}
		if existing, err = discover.FindExistingServer(existingText, o.name, *o.kube.Namespace); err != nil {
			return fmt.Errorf("%s: %w", o.update, err)
		}
	}
	discovered, err := o.readCatalog(ctx, source, existing)
	if err == nil && discovered.Spec.Protocol.IsLLM() {
		err = o.proposeDelegates(ctx, discovered, existing, source == "" && o.ledger.state == "")
	}
	if err != nil {
		return err
	}
	if discovered.Operations == nil && (o.list || !o.selection.IsEmpty() || o.referenceRoot != "") {
		return errors.New("--tag, --path, --method, --list and --ref-root apply only to an OpenAPI document")
	}
	for _, warning := range discovered.Warnings {
		o.printWarning("%s", warning)
	}
	if o.list {
		return o.printOperations(discovered.Operations, structured)
	}
	if o.update != "" {
		return o.updateManifest(discovered, existingText, structured)
	}
	return o.printManifest(discovered)
}

// readCatalog reads the catalog from source, which is a URL, a file, or empty for the ledger.
func (o *discoverOptions) readCatalog(
	ctx context.Context, source string, existing *discover.ExistingServer,
) (discovered *discover.Catalog, err error) {
	var caBundle []byte
	if o.caFile != "" {
		if caBundle, err = o.readFile(o.caFile); err != nil {
			return nil, err
		}
		if !x509.NewCertPool().AppendCertsFromPEM(caBundle) || bytes.Contains(caBundle, []byte("PRIVATE KEY")) {
			return nil, fmt.Errorf("%s must contain PEM certificates, and no private key", o.caFile)
		}
	}
	options := openapi.Options{
		Selection: o.selection, ServerURL: cmp.Or(o.url, existing.Spec.URL), Existing: existing.Catalog,
	}
	switch {
	case o.fromAudit:
		discovered, err = o.importAuditRecords(ctx, source, existing)
	case strings.Contains(source, "://"):
		discovered, err = o.fetchCatalog(ctx, source, string(caBundle), options)
	default:
		discovered, err = o.importFile(source, options)
	}
	if err != nil {
		return nil, err
	}
	discovered.Spec.CABundle = string(caBundle)
	return discovered, nil
}

func (o *discoverOptions) fetchCatalog(
	ctx context.Context, address, caBundle string, options openapi.Options,
) (*discover.Catalog, error) {
	if err := checkServerURL(address); err != nil {
		return nil, err
	}
	header, err := o.buildHeader()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.timeout,
		fmt.Errorf("no response within %s; --timeout allows more", o.timeout))
	defer cancel()
	discovered, err := discover.FetchCatalog(ctx, discover.Endpoint{
		URL:       address,
		Header:    header,
		Transport: httpclient.GetTransport(caBundle),
		Options:   options,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the server's tools: %w", err)
	}
	return discovered, nil
}

// checkServerURL validates address. Its errors omit address, which may contain a password.
func checkServerURL(address string) error {
	parsed, err := url.Parse(address)
	switch {
	case err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https":
		return errors.New("the server's URL must start with http:// or https:// and name a host")
	case parsed.User != nil:
		return errors.New(
			"the server's URL contains credentials, which would end up in the manifest; pass them with --header")
	}
	return nil
}

func (o *discoverOptions) buildHeader() (http.Header, error) {
	header := http.Header{}
	for _, text := range o.headers {
		if path, isFile := strings.CutPrefix(text, "@"); isFile {
			data, err := o.readFile(path)
			if err != nil {
				return nil, err
			}
			text = string(data)
		}
		for line := range strings.Lines(text) {
			name, value, ok := strings.Cut(strings.TrimSpace(line), ":")
			if name == "" && !ok {
				continue
			}
			if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return nil, errors.New(`each --header must have the form "Name: value"`)
			}
			header.Add(name, strings.TrimSpace(value))
		}
	}
	return header, nil
}

func (o *discoverOptions) readFile(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory; give one file", path)
	}
	files, err := manifest.ReadFiles([]string{path}, o.In)
	if err != nil {
		return nil, err
	}
	return files[0].Data, nil
}

func (o *discoverOptions) printManifest(discovered *discover.Catalog) error {
	if spec := &discovered.Spec; spec.Protocol != v1alpha1.ProtocolLocal {
		spec.URL = cmp.Or(o.url, spec.URL)
		if o.url == "" && !strings.Contains(spec.URL, "://") {
			spec.URL = strings.TrimSuffix("http://"+o.name+"/"+strings.TrimPrefix(spec.URL, "/"), "/")
			if spec.Protocol == v1alpha1.ProtocolMCP {
				spec.URL += "/mcp"
			}
			o.printWarning("the file does not say where the server is, so spec.url is %s; --url sets it", spec.URL)
		}
		if err := checkServerURL(spec.URL); err != nil {
			return err
		}
	}
	discovered.IsClusterScoped = o.isClusterScoped
	text, err := discovered.EncodeManifest(o.name, *o.kube.Namespace, o.output.format == formatJSON)
	if err != nil {
		return err
	}
	if applied, _ := json.Marshal(discovered.Spec); len(applied) > validation.TotalAnnotationSizeLimitB*9/10 {
		o.printWarning("the ToolServer may be too large for kubectl's last-applied annotation; use kubectl apply " +
			"--server-side")
	}
	_, err = o.Out.Write(text)
	return err
}

func (o *discoverOptions) updateManifest(discovered *discover.Catalog, old []byte, structured bool) error {
	text, changes, err := discovered.UpdateManifest(old, o.name, *o.kube.Namespace)
	if err != nil {
		return fmt.Errorf("%s: %w", o.update, err)
	}
	if !o.dryRun && !bytes.Equal(old, text) {
		if err := replaceFile(o.update, text); err != nil {
			return err
		}
	}
	if structured {
		err = o.output.write(o.Out, append([]discover.Change{}, changes...))
	} else {
		o.printChanges(changes)
	}
	if err == nil && o.dryRun && len(changes) > 0 {
		return errNegativeResult
	}
	return err
}

func (o *discoverOptions) printChanges(changes []discover.Change) {
	colors := map[discover.ChangeKind]color{discover.Added: green, discover.Removed: red, discover.Changed: yellow}
	for _, change := range changes {
		fmt.Fprintf(o.Out, "%s %s\n", colorize(o.Out, colors[change.Kind], fmt.Sprintf("%-7s", change.Kind)),
			textutil.EscapeLine(change.Tool))
		for _, note := range change.Notes {
			fmt.Fprintf(o.Out, "          %s\n", textutil.EscapeLine(note))
		}
	}
	if len(changes) == 0 {
		fmt.Fprintf(o.Out, "%s is up to date\n", textutil.EscapeLine(o.update))
	}
}

// replaceFile replaces the content of path atomically. If path is a symlink, its target is replaced.
func replaceFile(path string, content []byte) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = temporary.Write(content)
	if err = errors.Join(err, temporary.Chmod(info.Mode()), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}

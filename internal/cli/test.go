package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/testsuite"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

const formatJUnit = "junit"

type testReport struct {
	Passed    int                `json:"passed"`
	Failed    int                `json:"failed"`
	Rules     int                `json:"rules"`
	Unreached []testsuite.Rule   `json:"unreached"`
	Cases     []testsuite.Result `json:"cases"`
}

func (a *app) newTestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test [SUITE...]",
		Short: "Run evaluation suites against a policy",
		Long: `Run evaluation suites against a policy, and list the rules that no case reached.
A SUITE is a file, or a directory to search; the default is the current directory.
A suite's policy is what -f names, or else its own policy field, or else its directory.
The exit code is 1 if a case fails, and 2 if a file is invalid.`,
		Example: `  remit test policy/
  remit test tests.yaml -f proposed/ --junit report.xml --fail-on-unreached`,
	}
	paths := addFilenameFlag(cmd)
	junit := cmd.Flags().String("junit", "", "Also write JUnit XML to this file")
	nameFilter := cmd.Flags().String("run", "", "Run only the cases whose name contains this text")
	verbose := cmd.Flags().Bool("verbose", false, "List the cases that pass too")
	failOnUnreached := cmd.Flags().Bool("fail-on-unreached", false, "Exit with 1 if some rule allowed no case's call")
	output := addOutputFlag(cmd, formatText, formatJSON, formatJUnit)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			args = []string{"."}
		}
		report, err := a.runSuites(cmd.Context(), args, *paths, *nameFilter)
		if err != nil {
			return err
		}
		switch output.format {
		case formatJUnit:
			err = testsuite.WriteJUnit(a.Out, report.Cases)
		case formatJSON:
			err = output.write(a.Out, report)
		default:
			a.printTestReport(report, *verbose, *nameFilter == "")
		}
		if *junit != "" {
			var xml bytes.Buffer
			err = errors.Join(err, testsuite.WriteJUnit(&xml, report.Cases), writeReport(*junit, xml.Bytes()))
		}
		if err == nil && (report.Failed > 0 || *failOnUnreached && len(report.Unreached) > 0) {
			return errNegativeResult
		}
		return err
	}
	return cmd
}

func writeReport(path string, data []byte) error {
	return os.WriteFile(path, data, 0o644) //nolint:gosec // CI systems read reports as another user.
}

func (a *app) findSuites(paths []string) ([]*testsuite.Suite, error) {
	files, err := manifest.ReadFiles(paths, a.In)
	if err != nil {
		return nil, err
	}
	var suites []*testsuite.Suite
	for _, file := range files {
		if slices.Contains(paths, file.Name) || testsuite.IsSuiteFile(file) {
			parsed, parseErr := testsuite.Parse(file)
			suites = append(suites, parsed...)
			err = errors.Join(err, parseErr)
		}
	}
	if err == nil && len(suites) == 0 {
		err = fmt.Errorf("found no suite in %s; a suite is a YAML file with a list of cases", strings.Join(paths, ", "))
	}
	return suites, err
}

func (a *app) runSuites(ctx context.Context, suitePaths, policyPaths []string, nameFilter string) (*testReport, error) {
	suites, err := a.findSuites(suitePaths)
	if err != nil {
		return nil, err
	}
	report := new(testReport)
	cache := runnerCache{app: a, files: map[string][]manifest.File{}, byKey: map[string]*testsuite.Runner{}}
	progress := a.newProgressCounter("cases")
	defer progress.clear()
	for _, s := range suites {
		runner, err := cache.getRunner(s, policyPaths)
		if err != nil {
			return nil, err
		}
		for i := range s.Cases {
			if !strings.Contains(s.Cases[i].Name, nameFilter) {
				continue
			}
			result := runner.Run(ctx, &s.Cases[i])
			report.Cases = append(report.Cases, result)
			if result.Passed {
				report.Passed++
			} else {
				report.Failed++
			}
			progress.increment()
		}
	}
	if len(report.Cases) == 0 {
		return nil, fmt.Errorf("no case's name contains %q", nameFilter)
	}
	report.Rules, report.Unreached = testsuite.ComputeCoverage(cache.runners)
	return report, nil
}

// runnerCache loads each policy once, however many suites use it.
type runnerCache struct {
	*app
	files   map[string][]manifest.File
	byKey   map[string]*testsuite.Runner
	runners []*testsuite.Runner
}

func (p *runnerCache) getRunner(s *testsuite.Suite, paths []string) (*testsuite.Runner, error) {
	if len(paths) == 0 {
		paths = s.ResolvePolicyPaths()
	}
	namespace := cmp.Or(s.Namespace, p.getFileNamespace())
	pathsKey := strings.Join(paths, string(filepath.ListSeparator))
	if runner := p.byKey[namespace+"/"+pathsKey]; runner != nil {
		return runner, nil
	}
	if p.files[pathsKey] == nil {
		files, err := manifest.ReadFiles(paths, p.In)
		if err != nil {
			return nil, fmt.Errorf("the policy of %s: %w", s.File, err)
		}
		p.files[pathsKey] = slices.DeleteFunc(files, testsuite.IsSuiteFile)
	}
	set, err := parseValidPolicy(p.files[pathsKey], namespace, paths)
	if err != nil {
		return nil, err
	}
	runner := testsuite.NewRunner(set, namespace)
	p.byKey[namespace+"/"+pathsKey] = runner
	p.runners = append(p.runners, runner)
	return runner, nil
}

func (a *app) printTestReport(report *testReport, verbose, withCoverage bool) {
	for _, c := range report.Cases {
		if c.Passed && !verbose {
			continue
		}
		mark := colorize(a.Out, green, "ok  ")
		if !c.Passed {
			mark = colorize(a.Out, red, "FAIL")
		}
		fmt.Fprintln(a.Out, mark, textutil.EscapeLine(fmt.Sprintf("%s:%d: %s", c.File, c.Line, c.Name)))
		for _, failure := range c.Failures {
			fmt.Fprintln(a.Out, "    ", textutil.EscapeLine(failure))
		}
	}
	summary := fmt.Sprintf("%d passed, %d failed", report.Passed, report.Failed)
	if withCoverage {
		for _, r := range report.Unreached {
			fmt.Fprintln(a.Out, colorize(a.Out, yellow, "unreached"), textutil.EscapeLine(
				fmt.Sprintf("%s:%d: rule %d of %s (%s) allowed no case's call",
					r.File, r.Line, r.Index, r.Permission, strings.Join(r.Tools, ", "))))
		}
		summary += fmt.Sprintf("; %d of %s reached",
			report.Rules-len(report.Unreached), formatCount(report.Rules, "rule"))
	}
	fmt.Fprintln(a.Out, summary)
}

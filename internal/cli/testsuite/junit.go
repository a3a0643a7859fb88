package testsuite

import (
	"encoding/xml"
	"io"
	"strings"
)

type junitSuites struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suites []*junitSuite `xml:"testsuite"`
}

type junitCounts struct {
	Name     string `xml:"name,attr"`
	Tests    int    `xml:"tests,attr"`
	Failures int    `xml:"failures,attr"`
	Errors   int    `xml:"errors,attr"`
}

type junitSuite struct {
	junitCounts
	Cases []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	File    string        `xml:"file,attr"`
	Line    int           `xml:"line,attr"`
	Failure *junitFailure `xml:"failure"`
}

type junitFailure struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes results as JUnit XML, with a testsuite for each file.
func WriteJUnit(w io.Writer, results []Result) error {
	report := junitSuites{Name: "remit test", Tests: len(results)}
	var current *junitSuite
	for _, result := range results {
		if current == nil || current.Name != result.File {
			current = &junitSuite{Name: result.File}
			report.Suites = append(report.Suites, current)
		}
		testCase := junitCase{Name: result.Name, Class: result.File, File: result.File, Line: result.Line}
		if !result.Passed {
			testCase.Failure = &junitFailure{Message: result.Failures[0], Text: strings.Join(result.Failures, "\n")}
			current.Failures++
			report.Failures++
		}
		current.Tests++
		current.Cases = append(current.Cases, testCase)
	}
	if _, err := io.WriteString(w, xml.Header); err != nil {
		return err
	}
	encoder := xml.NewEncoder(w)
	encoder.Indent("", "  ")
	if err := encoder.Encode(report); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}

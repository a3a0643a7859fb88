//go:build linux

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// findMatchingFiles lists the files and process environments in this container that match the regular expression
// args[0].
func findMatchingFiles(args []string) any {
	pattern := regexp.MustCompile(args[0])
	paths := must(filepath.Glob("/proc/[0-9]*/environ"))
	err := filepath.WalkDir("/", func(path string, entry fs.DirEntry, err error) error {
		if path == "/proc" || path == "/sys" {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	})
	var found []string
	for _, path := range must(paths, err) {
		// An unreadable file leaks nothing, so the error is ignored.
		if content, _ := os.ReadFile(path); pattern.Match(content) {
			found = append(found, path)
		}
	}
	return strings.Join(found, "\n")
}

package localproxy

import (
	"bytes"
	"slices"
	"time"

	"toolremit.dev/toolremit/internal/cli/manifest"
)

const (
	// stableInterval is how long a file must be unchanged to count as completely written.
	stableInterval = 200 * time.Millisecond
	// maxDebounceDelay is how long a reload waits for all files to be stable at the same time.
	maxDebounceDelay = time.Second
	// maxSampleGap is the longest time between two samples in which no write is assumed to have been missed.
	maxSampleGap = 50 * time.Millisecond
	// incompleteTimeout is how long a file may change without reaching a complete version.
	incompleteTimeout = 5 * time.Second
)

// debouncer selects the complete versions from periodic samples of the manifests. The first part of a
// file that is being written can be a valid and wider policy, so it must not be loaded.
//
// A version is complete if it is unchanged for stableInterval, or if the writer starts the file again.
type debouncer struct {
	// files are in the order in which they were first read.
	files      []*trackedFile
	lastSample time.Time
	// changingSince is zero while all files are stable.
	changingSince time.Time
}

// trackedFile has nil content while the file is missing or empty.
type trackedFile struct {
	name              string
	sampled, complete []byte
	changedAt         time.Time
	// incompleteSince is when complete became outdated. It is zero while the file is stable.
	incompleteSince time.Time
}

// newDebouncer treats the initial content of files as complete.
func newDebouncer(files []manifest.File) *debouncer {
	d := new(debouncer)
	for _, file := range files {
		d.files = append(d.files, &trackedFile{name: file.Name, sampled: file.Data, complete: file.Data})
	}
	return d
}

// addSample records the content that the files had at now.
func (d *debouncer) addSample(files []manifest.File, now time.Time) {
	contents := make(map[string][]byte, len(files))
	for _, file := range files {
		contents[file.Name] = file.Data
	}
	consecutive := now.Sub(d.lastSample) <= maxSampleGap
	changing := false
	d.files = slices.DeleteFunc(d.files, func(file *trackedFile) bool {
		content, exists := contents[file.name]
		delete(contents, file.name)
		file.addSample(content, now, consecutive)
		changing = changing || !file.incompleteSince.IsZero()
		return !exists && file.incompleteSince.IsZero()
	})
	for _, file := range files {
		if _, isNew := contents[file.Name]; isNew {
			d.files = append(d.files, &trackedFile{
				name:            file.Name,
				sampled:         file.Data,
				changedAt:       now,
				incompleteSince: now,
			})
			changing = true
		}
	}
	d.lastSample = now
	if !changing {
		d.changingSince = time.Time{}
	} else if d.changingSince.IsZero() {
		d.changingSince = now
	}
}

func (f *trackedFile) addSample(content []byte, now time.Time, consecutive bool) {
	appended, isExtension := bytes.CutPrefix(content, f.sampled)
	switch {
	case isExtension && (len(appended) == 0 || len(f.sampled) > 0 && hasOnlyComments(appended)):
		if now.Sub(f.changedAt) >= stableInterval {
			f.complete = content
			f.incompleteSince = time.Time{}
		}
	case !isExtension && consecutive:
		f.complete = f.sampled
		f.changedAt = now
		f.incompleteSince = now
	default:
		f.changedAt = now
		if f.incompleteSince.IsZero() {
			f.incompleteSince = now
		}
	}
	f.sampled = content
}

func hasOnlyComments(text []byte) bool {
	for line := range bytes.Lines(text) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 && line[0] != '#' {
			return false
		}
	}
	return true
}

func (d *debouncer) isChanging() bool { return !d.changingSince.IsZero() }

// getCompleteFiles returns the last complete version of each file. ok is false for up to maxDebounceDelay,
// to wait for the rest of a change that may span several files.
func (d *debouncer) getCompleteFiles() (files []manifest.File, ok bool) {
	if d.isChanging() && d.lastSample.Sub(d.changingSince) < maxDebounceDelay {
		return nil, false
	}
	for _, file := range d.files {
		files = append(files, manifest.File{Name: file.name, Data: file.complete})
	}
	return files, true
}

// findTimedOutFile returns the name of a file that has had no complete version for incompleteTimeout, or "".
func (d *debouncer) findTimedOutFile() string {
	for _, file := range d.files {
		if since := file.incompleteSince; !since.IsZero() && d.lastSample.Sub(since) >= incompleteTimeout {
			return file.name
		}
	}
	return ""
}

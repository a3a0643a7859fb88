package spool

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil"
)

// openSpool never closes the spool that was there before, as after SIGKILL.
func openSpool(t testing.TB, dir string) *Spool {
	t.Helper()
	s, err := Open(dir, 3*segmentSize)
	testutil.RequireNoError(t, err)
	t.Cleanup(s.Seal)
	return s
}

func appendText(s *Spool, text string) error {
	return s.Append(ledgerapi.AppendRelease(nil, text), 1, false)
}

// drainSpool returns each frame as NUMBER:TEXT, with long texts truncated.
func drainSpool(t testing.TB, s *Spool) (actual []string) {
	t.Helper()
	for _, backlogBytes := s.Size(); backlogBytes > 0; _, backlogBytes = s.Size() {
		batch, err := s.Read(make([]byte, 64))
		testutil.RequireNoError(t, err)
		for data, number := batch.Data, batch.First; len(data) > 0; number++ {
			frame, size := ledgerapi.ParseFrame(data)
			actual = append(actual, fmt.Sprintf("%d:%.8s", number, frame.Data))
			data = data[size:]
		}
		testutil.RequireNoError(t, s.Acknowledge(batch))
	}
	return actual
}

func assertFrames(t *testing.T, actual []string, frames ...string) {
	t.Helper()
	if !slices.Equal(actual, frames) {
		t.Errorf("got %q, expected %q", actual, frames)
	}
}

func TestTornWriteLosesOnlyItsFrame(t *testing.T) {
	for length := range int64(len(ledgerapi.AppendRelease(nil, "torn"))) {
		dir := t.TempDir()
		s := openSpool(t, dir)
		testutil.RequireNoError(t, errors.Join(appendText(s, "kept"), appendText(s, "torn")))
		testutil.RequireNoError(t, os.Truncate(s.segments[0].path, s.segments[0].size-length-1))
		testutil.RequireNoError(t, appendText(openSpool(t, dir), "next"))
		reopened := openSpool(t, dir)
		assertFrames(t, drainSpool(t, reopened), "0:kept", "1:next")
		if reopened.ID() != s.ID() {
			t.Error("the ID changed when the spool was reopened, expected the same ID")
		}
	}
}

func TestCorruptionCreatesSequenceGap(t *testing.T) {
	corruptSegment := func(s *Spool) {
		data, err := os.ReadFile(s.segments[0].path)
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t,
			os.WriteFile(s.segments[0].path, []byte(strings.Replace(string(data), "bad", "b\x00d", 1)), 0o600))
	}
	newFilledSpool := func() *Spool {
		s := openSpool(t, t.TempDir())
		testutil.RequireNoError(t, errors.Join(appendText(s, "good"), appendText(s, "bad"), appendText(s, "behind")))
		return s
	}
	running := newFilledSpool()
	corruptSegment(running)
	assertFrames(t, drainSpool(t, running), "0:good")
	testutil.RequireNoError(t, appendText(running, "next"))
	assertFrames(t, drainSpool(t, running), "3:next")

	killed := newFilledSpool()
	corruptSegment(killed)
	killed = openSpool(t, killed.dir)
	testutil.RequireNoError(t, appendText(killed, "next"))
	assertFrames(t, drainSpool(t, killed), "0:good", fmt.Sprint(lostFrameGap+1, ":next"))

	rebooted := newFilledSpool()
	testutil.RequireNoError(t, os.Rename(rebooted.segments[0].path,
		filepath.Join(rebooted.dir, fmt.Sprintf(nameFormat, formatVersion, rebooted.id, 0, rebooted.boot+1))))
	rebooted = openSpool(t, rebooted.dir)
	testutil.RequireNoError(t, appendText(rebooted, "next"))
	assertFrames(t, drainSpool(t, rebooted), "0:good", "1:bad", "2:behind", fmt.Sprint(lostFrameGap+3, ":next"))
}

func TestSpoolIsBounded(t *testing.T) {
	s := openSpool(t, t.TempDir())
	large := strings.Repeat("x", segmentSize/2)
	for range 5 {
		testutil.RequireNoError(t, appendText(s, large))
	}
	if err := appendText(s, large); !errors.Is(err, ErrFull) {
		t.Fatalf("past the limit got %v, expected %v", err, ErrFull)
	}
	if actual := drainSpool(t, s); len(actual) != 5 {
		t.Errorf("got %q, expected 5 frames", actual)
	}
	testutil.RequireNoError(t, appendText(s, "next"))
	if files, _ := os.ReadDir(s.dir); len(files) != 1 {
		t.Errorf("%d segments are left, expected 1", len(files))
	}
}

func TestUnknownFormatVersionIsNotModified(t *testing.T) {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, "v2-later.spool"), nil, 0o600))
	if _, err := Open(dir, 1); err == nil || !strings.Contains(err.Error(), "not a spool of version 1") {
		t.Errorf("got %v, expected an error that contains \"not a spool of version 1\"", err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(ledgerapi.AppendRelease(ledgerapi.AppendRelease(nil, "a"), "b"))
	f.Add(make([]byte, 40))
	f.Add([]byte("\xff\xff\xff\xff1234R"))
	f.Fuzz(func(t *testing.T, segment []byte) {
		dir := t.TempDir()
		first := openSpool(t, dir)
		testutil.RequireNoError(t, appendText(first, ""))
		testutil.RequireNoError(t, os.WriteFile(first.segments[0].path, segment, 0o600))
		s := openSpool(t, dir)
		testutil.RequireNoError(t, appendText(s, "next"))
		if actual := drainSpool(t, s); !strings.HasSuffix(actual[len(actual)-1], ":next") {
			t.Errorf("got %q; expected the last frame to end with \":next\"", actual)
		}
	})
}

func TestConcurrentAppendsReturnAfterWrite(t *testing.T) {
	dir := t.TempDir()
	s := openSpool(t, dir)
	testutil.RequireNoError(t, appendText(s, "first"))
	path := s.segments[0].path
	var appenders sync.WaitGroup
	for i := range 200 {
		appenders.Go(func() {
			text := fmt.Sprintf("call-%03d", i)
			err := appendText(s, text)
			if stored, _ := os.ReadFile(path); err != nil || !strings.Contains(string(stored), text) {
				t.Errorf("%s is not in the file: %v", text, err)
			}
		})
	}
	appenders.Wait()
	if next, _ := s.Size(); next != 201 || len(drainSpool(t, openSpool(t, dir))) != 201 {
		t.Errorf("the next frame is number %d; expected 201", next)
	}
}
